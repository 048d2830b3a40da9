apiVersion: v2
name: xgboost-operator
description: Distributed XGBoost on Kubernetes that survives the loss of any pod
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
keywords: [xgboost, machine-learning, gpu, operator]
