# Generated from api/xgbjob_api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: xgboostjobs.xgbjob.dev
spec:
  group: xgbjob.dev
  names:
    kind: XGBoostJob
    plural: xgboostjobs
    singular: xgboostjob
    shortNames:
    - xgbjob
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.workers
        statusReplicasPath: .status.replicas
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Trials
      type: string
      jsonPath: .status.tuning.summary
    - name: Round
      type: integer
      jsonPath: .status.progress.round
    - name: Metric
      type: string
      jsonPath: .status.watched
    - name: ETA
      type: integer
      jsonPath: .status.progress.etaSeconds
    - name: Restarts
      type: integer
      jsonPath: .status.restarts
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Workers
      type: integer
      jsonPath: .spec.workers
      priority: 1
    - name: Active
      type: integer
      jsonPath: .status.activeWorkers
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        description: Distributed XGBoost training, evaluation or prediction that survives the loss of any pod.
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            description: What to run, on which data, with which resources.
            x-kubernetes-validations:
            - rule: '[has(self.train), has(self.evaluate), has(self.predict), has(self.script), has(self.__function__)].filter(given,
                given).size() == 1'
              message: set exactly one of train, evaluate, predict, script and function
            - rule: '!has(self.train) || has(self.data.train) || has(self.federated)'
              message: 'train needs data.train: name the training rows'
            - rule: '!(has(self.evaluate) || has(self.predict)) || has(self.data.test)'
              message: 'evaluate and predict read data.test: name the rows there'
            - rule: '!has(self.train) || !has(self.train.earlyStopping) || has(self.data.validation) || (has(self.data.split)
                && (self.data.split.validation > 0.0 || has(self.data.split.folds))) || has(self.federated)'
              message: 'train.earlyStopping needs validation rows: set data.validation, data.split.validation or
                data.split.folds'
            - rule: '!has(self.tune) || (has(self.train) && !has(self.federated))'
              message: 'only a train job that is not federated can be tuned: remove tune'
            - rule: '!has(self.tune) || has(self.data.validation) || (has(self.data.split) && (self.data.split.validation
                > 0.0 || has(self.data.split.folds)))'
              message: 'tune needs validation rows: set data.validation, data.split.validation or data.split.folds'
            - rule: '!has(self.report) || has(self.evaluate) || (has(self.train) && !has(self.federated))'
              message: 'report is for evaluate, and for a train job that is not federated: remove it'
            - rule: '!has(self.promote) || (has(self.train) && !has(self.federated))'
              message: 'only a train job that is not federated can promote its model: remove promote'
            - rule: '!has(self.minWorkers) || self.minWorkers <= self.workers'
              message: 'minWorkers cannot be above workers: lower it, or raise workers'
            - rule: '!has(self.minWorkers) || (has(self.train) && !has(self.federated))'
              message: 'only a train job that is not federated can change its size as it runs: remove minWorkers'
            - rule: '!(has(self.predict) && has(self.require))'
              message: 'predict has no metrics to check: remove require'
            - rule: '!has(self.script) || !(has(self.data.train) || has(self.data.validation) || has(self.data.test))'
              message: 'a script reads its own data: name the files in script.channels, and remove data'
            - rule: '!has(self.__function__) || !(has(self.output) || has(self.require))'
              message: 'a function returns its result: remove output and require'
            - rule: '!has(self.__function__) || (!has(dyn(self.data).train) && !has(dyn(self.data).validation) &&
                !has(dyn(self.data).test) && !has(dyn(self.data).format) && !has(dyn(self.data).columns) && !has(dyn(self.data).header)
                && !has(dyn(self.data).label) && !has(dyn(self.data).labelUpper) && !has(dyn(self.data).positive)
                && !has(dyn(self.data).weight) && !has(dyn(self.data).offset) && !has(dyn(self.data).group) && !has(dyn(self.data).features)
                && !has(dyn(self.data).drop) && !has(dyn(self.data).categorical) && !has(dyn(self.data).numeric)
                && !has(dyn(self.data).missing) && !has(dyn(self.data).filter) && !has(dyn(self.data).delimiter)
                && self.data.decimal == "." && self.data.encoding == "utf-8" && self.data.skipRows == 0 && !has(dyn(self.data).split)
                && self.data.externalMemory == false)'
              message: 'a function reads its own data: pass it the paths, and remove data'
            - rule: '!has(self.__function__) || (!has(dyn(self.checkpoint).claimName) && !has(dyn(self.checkpoint).size)
                && !has(dyn(self.checkpoint).storageClassName) && !has(dyn(self.checkpoint).uri) && self.checkpoint.everySeconds
                == 30 && !has(dyn(self.checkpoint).everyRounds) && self.checkpoint.keep == 2 && !has(dyn(self.checkpoint).reclaimPolicy))'
              message: 'a function has no checkpoints, and starts over: remove checkpoint'
            - rule: '!has(self.__function__) || !has(self.trackerTemplate)'
              message: 'a function has no tracker pod: remove trackerTemplate, or move it to template'
            - rule: '!has(self.upload) || !(has(self.__function__) || has(self.federated))'
              message: 'a function and a federated job take no upload: remove it'
            - rule: '!has(self.federated) || (has(self.train) && !has(self.train.initialModel))'
              message: federated needs train, and cannot continue from train.initialModel
            - rule: '!has(self.federated) || (self.workers == 1 || self.workers == self.federated.parties.size())'
              message: 'a federated job has one worker for each party: remove workers'
            - rule: '!has(self.federated) || (!has(self.data.train) && !has(self.data.validation) && !has(self.data.test))'
              message: 'in a federated job each party names its own rows: move data.train, validation and test there'
            - rule: '!has(self.federated) || (self.federated.split != ''vertical'' || !has(self.data.label))'
              message: 'in a vertical job only one party has the label: move data.label there'
            - rule: '!has(self.federated) || (!(has(self.data.split) && has(self.data.split.folds)) && self.federated.parties.all(p,
                !(has(p.data.split) && has(p.data.split.folds))))'
              message: 'a federated job cannot cross-validate: set split.validation in place of split.folds'
            - rule: '!has(self.federated) || (self.federated.split != ''vertical'' || (!(has(self.data.split) &&
                has(self.data.split.stratify) && self.data.split.stratify) && self.federated.parties.all(p, !(has(p.data.split)
                && has(p.data.split.stratify) && p.data.split.stratify))))'
              message: 'in a vertical job only one party knows the classes: remove split.stratify'
            - rule: '!has(self.federated) || (!has(self.data.offset) && self.federated.parties.all(p, !has(p.data.offset)))'
              message: 'a federated job takes no data.offset: remove it'
            - rule: '!has(self.federated) || (self.federated.parties.all(p, (has(p.resources) ? p.resources.gpu
                : self.resources.gpu) <= 1))'
              message: a party is one XGBoost process, and can use one GPU at most
            - rule: '!has(self.federated) || (!has(self.train) || !has(self.train.earlyStopping) || (has(self.data.split)
                && self.data.split.validation > 0.0) || self.federated.parties.exists(p, p.external || has(p.data.validation)
                || (has(p.data.split) && p.data.split.validation > 0.0)))'
              message: 'train.earlyStopping needs validation rows: set each party''s data.validation, or data.split'
            - rule: '!has(self.tracking) || has(self.evaluate) || (has(self.train) && !has(self.federated))'
              message: 'tracking is for evaluate, and for a train job that is not federated: remove it'
            - rule: '!has(self.tracking) || !has(self.tracking.mlflow.registerAs) || has(self.train)'
              message: 'only a train job has a model to register: remove tracking.mlflow.registerAs'
            - rule: 'oldSelf.runPolicy.suspend || (has(self.runPolicy.retry) && (!has(oldSelf.runPolicy.retry) ||
                self.runPolicy.retry > oldSelf.runPolicy.retry)) || (has(self.resources) ? has(oldSelf.resources)
                && self.resources == oldSelf.resources : !has(oldSelf.resources))'
              message: 'resources can change only while the job is suspended: set runPolicy.suspend to true first,
                or if the job has failed, raise runPolicy.retry in the same edit'
              fieldPath: .resources
            - rule: 'has(self.image) ? has(oldSelf.image) && self.image == oldSelf.image : !has(oldSelf.image)'
              message: 'image cannot change once the job exists: delete the job first, or apply it under a new name'
              fieldPath: .image
            - rule: 'has(self.env) ? has(oldSelf.env) && self.env == oldSelf.env : !has(oldSelf.env)'
              message: 'env cannot change once the job exists: delete the job first, or apply it under a new name'
              fieldPath: .env
            - rule: 'has(self.envFrom) ? has(oldSelf.envFrom) && self.envFrom == oldSelf.envFrom : !has(oldSelf.envFrom)'
              message: 'envFrom cannot change once the job exists: delete the job first, or apply it under a new
                name'
              fieldPath: .envFrom
            - rule: 'has(self.serviceAccountName) ? has(oldSelf.serviceAccountName) && self.serviceAccountName ==
                oldSelf.serviceAccountName : !has(oldSelf.serviceAccountName)'
              message: 'serviceAccountName cannot change once the job exists: delete the job first, or apply it
                under a new name'
              fieldPath: .serviceAccountName
            - rule: 'oldSelf.runPolicy.suspend || (has(self.runPolicy.retry) && (!has(oldSelf.runPolicy.retry) ||
                self.runPolicy.retry > oldSelf.runPolicy.retry)) || (has(self.template) ? has(oldSelf.template)
                && self.template == oldSelf.template : !has(oldSelf.template))'
              message: 'template can change only while the job is suspended: set runPolicy.suspend to true first,
                or if the job has failed, raise runPolicy.retry in the same edit'
              fieldPath: .template
            - rule: 'oldSelf.runPolicy.suspend || (has(self.runPolicy.retry) && (!has(oldSelf.runPolicy.retry) ||
                self.runPolicy.retry > oldSelf.runPolicy.retry)) || (has(self.trackerTemplate) ? has(oldSelf.trackerTemplate)
                && self.trackerTemplate == oldSelf.trackerTemplate : !has(oldSelf.trackerTemplate))'
              message: 'trackerTemplate can change only while the job is suspended: set runPolicy.suspend to true
                first, or if the job has failed, raise runPolicy.retry in the same edit'
              fieldPath: .trackerTemplate
            - rule: 'has(self.data) ? has(oldSelf.data) && self.data == oldSelf.data : !has(oldSelf.data)'
              message: 'data cannot change once the job exists: delete the job first, or apply it under a new name'
              fieldPath: .data
            - rule: 'has(self.train) ? has(oldSelf.train) && self.train == oldSelf.train : !has(oldSelf.train)'
              message: 'train cannot change once the job exists: delete the job first, or apply it under a new name'
              fieldPath: .train
            - rule: 'has(self.tune) ? has(oldSelf.tune) && self.tune == oldSelf.tune : !has(oldSelf.tune)'
              message: 'tune cannot change once the job exists: delete the job first, or apply it under a new name'
              fieldPath: .tune
            - rule: 'has(self.evaluate) ? has(oldSelf.evaluate) && self.evaluate == oldSelf.evaluate : !has(oldSelf.evaluate)'
              message: 'evaluate cannot change once the job exists: delete the job first, or apply it under a new
                name'
              fieldPath: .evaluate
            - rule: 'has(self.predict) ? has(oldSelf.predict) && self.predict == oldSelf.predict : !has(oldSelf.predict)'
              message: 'predict cannot change once the job exists: delete the job first, or apply it under a new
                name'
              fieldPath: .predict
            - rule: 'has(self.script) ? has(oldSelf.script) && self.script == oldSelf.script : !has(oldSelf.script)'
              message: 'script cannot change once the job exists: delete the job first, or apply it under a new
                name'
              fieldPath: .script
            - rule: 'has(self.__function__) ? has(oldSelf.__function__) && self.__function__ == oldSelf.__function__
                : !has(oldSelf.__function__)'
              message: 'function cannot change once the job exists: delete the job first, or apply it under a new
                name'
              fieldPath: .function
            - rule: 'has(self.federated) ? has(oldSelf.federated) && self.federated == oldSelf.federated : !has(oldSelf.federated)'
              message: 'federated cannot change once the job exists: delete the job first, or apply it under a new
                name'
              fieldPath: .federated
            - rule: 'has(self.require) ? has(oldSelf.require) && self.require == oldSelf.require : !has(oldSelf.require)'
              message: 'require cannot change once the job exists: delete the job first, or apply it under a new
                name'
              fieldPath: .require
            - rule: 'has(self.promote) ? has(oldSelf.promote) && self.promote == oldSelf.promote : !has(oldSelf.promote)'
              message: 'promote cannot change once the job exists: delete the job first, or apply it under a new
                name'
              fieldPath: .promote
            - rule: 'has(self.report) ? has(oldSelf.report) && self.report == oldSelf.report : !has(oldSelf.report)'
              message: 'report cannot change once the job exists: delete the job first, or apply it under a new
                name'
              fieldPath: .report
            - rule: 'has(self.checkpoint) ? has(oldSelf.checkpoint) && self.checkpoint == oldSelf.checkpoint : !has(oldSelf.checkpoint)'
              message: 'checkpoint cannot change once the job exists: delete the job first, or apply it under a
                new name'
              fieldPath: .checkpoint
            - rule: 'has(self.output) ? has(oldSelf.output) && self.output == oldSelf.output : !has(oldSelf.output)'
              message: 'output cannot change once the job exists: delete the job first, or apply it under a new
                name'
              fieldPath: .output
            - rule: 'has(self.overwrite) ? has(oldSelf.overwrite) && self.overwrite == oldSelf.overwrite : !has(oldSelf.overwrite)'
              message: 'overwrite cannot change once the job exists: delete the job first, or apply it under a new
                name'
              fieldPath: .overwrite
            - rule: 'has(self.tracking) ? has(oldSelf.tracking) && self.tracking == oldSelf.tracking : !has(oldSelf.tracking)'
              message: 'tracking cannot change once the job exists: delete the job first, or apply it under a new
                name'
              fieldPath: .tracking
            - rule: 'oldSelf.runPolicy.suspend || (has(self.runPolicy.retry) && (!has(oldSelf.runPolicy.retry) ||
                self.runPolicy.retry > oldSelf.runPolicy.retry)) || (has(self.scheduling) ? has(oldSelf.scheduling)
                && self.scheduling == oldSelf.scheduling : !has(oldSelf.scheduling))'
              message: 'scheduling can change only while the job is suspended: set runPolicy.suspend to true first,
                or if the job has failed, raise runPolicy.retry in the same edit'
              fieldPath: .scheduling
            - rule: 'has(self.upload) ? has(oldSelf.upload) && self.upload == oldSelf.upload : !has(oldSelf.upload)'
              message: 'upload cannot change once the job exists: delete the job first, or apply it under a new
                name'
              fieldPath: .upload
            - rule: (self.resources.gpu > 0) == (oldSelf.resources.gpu > 0)
              message: 'a job keeps its image, so it cannot move between CPUs and GPUs: apply it under a new name'
              fieldPath: .resources.gpu
            properties:
              workers:
                type: integer
                maximum: 1024
                minimum: 1
                description: 'Worker pods. A change takes effect from the current round. Default: `1`.'
                default: 1
              minWorkers:
                type: integer
                maximum: 1024
                minimum: 1
                description: 'Makes a `train` job elastic: while there is no room for all of its workers, it trains
                  on as few as this. It can be set, changed or removed at any time.'
              resources:
                type: object
                description: What each worker pod gets.
                properties:
                  cpu:
                    description: The CPU request, such as 8 or `500m`. XGBoost runs one thread for each CPU, rounded
                      up.
                    x-kubernetes-int-or-string: true
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: 'type(self) == int ? self > 0 : self.matches(r''^([0-9]+(?:\.[0-9]+)?)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$'')
                        && self.matches(''[1-9]'')'
                      message: write a quantity above zero, such as 2, 500m or 32Gi
                  memory:
                    description: The memory request and limit, such as `32Gi`.
                    x-kubernetes-int-or-string: true
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: 'type(self) == int ? self > 0 : self.matches(r''^([0-9]+(?:\.[0-9]+)?)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$'')
                        && self.matches(''[1-9]'')'
                      message: write a quantity above zero, such as 2, 500m or 32Gi
                  gpu:
                    type: integer
                    maximum: 16
                    minimum: 0
                    description: 'GPUs (`nvidia.com/gpu`). One rank runs on each. Default: `0`.'
                    default: 0
                  scratch:
                    description: Local disk for parsed rows and external memory, such as `50Gi`.
                    x-kubernetes-int-or-string: true
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: 'type(self) == int ? self > 0 : self.matches(r''^([0-9]+(?:\.[0-9]+)?)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$'')
                        && self.matches(''[1-9]'')'
                      message: write a quantity above zero, such as 2, 500m or 32Gi
                default: {}
              image:
                type: string
                minLength: 1
                description: 'The worker image. Default: the chart''s, for CPUs or GPUs.'
              env:
                type: array
                description: Environment variables for all of the job's pods, as in a container.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
              envFrom:
                type: array
                description: Secrets and ConfigMaps to take environment variables from, as in a container.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
              serviceAccountName:
                type: string
                description: The service account of all of the job's pods.
              template:
                type: object
                description: A pod template laid over the workers', merged by container and volume name.
                x-kubernetes-preserve-unknown-fields: true
              trackerTemplate:
                type: object
                description: A pod template laid over the tracker's, merged by container and volume name.
                x-kubernetes-preserve-unknown-fields: true
              data:
                type: object
                description: The rows to work on.
                x-kubernetes-validations:
                - rule: '[has(self.features), has(self.drop)].filter(given, given).size() <= 1'
                  message: set either features or drop, not both
                - rule: '!(has(self.validation) && has(self.split) && self.split.validation > 0.0)'
                  message: set either validation or split.validation, not both
                - rule: '!(has(self.validation) && has(self.split) && has(self.split.folds))'
                  message: 'the folds are the validation rows: set either validation or split.folds, not both'
                - rule: '!(has(self.test) && has(self.split) && self.split.test > 0.0)'
                  message: set either test or split.test, not both
                properties:
                  train:
                    type: string
                    minLength: 1
                    maxLength: 2048
                    description: 'Training rows: a file, a folder or a glob; `{a,b}` names several.'
                  validation:
                    type: string
                    minLength: 1
                    maxLength: 2048
                    description: Rows that are scored after every round, and that early stopping watches.
                  test:
                    type: string
                    minLength: 1
                    maxLength: 2048
                    description: Rows that are scored once, by the saved model. `evaluate` and `predict` read these.
                  format:
                    enum:
                    - csv
                    - parquet
                    - libsvm
                    - recordio
                    type: string
                    description: 'How the files are written. Default: from the file name.'
                  columns:
                    type: array
                    minItems: 1
                    description: Column names, for a file with no header.
                    items:
                      type: string
                  header:
                    type: boolean
                    description: 'Whether a text file starts with a header. Default: true, unless `columns` is given.'
                  label:
                    description: 'The column to predict: its name or 0-based position.'
                    x-kubernetes-int-or-string: true
                  labelUpper:
                    description: The label's upper bound, for survival objectives.
                    x-kubernetes-int-or-string: true
                  positive:
                    type: object
                    description: Makes the label binary.
                    x-kubernetes-validations:
                    - rule: has(self.above) != has(dyn(self).values)
                      message: set exactly one of above and values
                    properties:
                      above:
                        type: number
                        description: Labels greater than this number are positive.
                      values:
                        type: array
                        minItems: 1
                        description: These labels are positive.
                        items:
                          x-kubernetes-preserve-unknown-fields: true
                  weight:
                    description: The column of row weights.
                    x-kubernetes-int-or-string: true
                  offset:
                    type: object
                    required:
                    - column
                    description: A known part of each row's margin, such as the logarithm of its exposure.
                    properties:
                      column:
                        description: The column that holds it.
                        x-kubernetes-int-or-string: true
                      log:
                        type: boolean
                        description: 'Takes the column''s natural logarithm. Default: `false`.'
                        default: false
                  group:
                    description: The query column, for ranking.
                    x-kubernetes-int-or-string: true
                  features:
                    type: array
                    minItems: 1
                    description: 'The columns to learn from, in order. Default: every column that has no other role.'
                    items:
                      x-kubernetes-int-or-string: true
                  drop:
                    type: array
                    description: Columns to leave out.
                    items:
                      x-kubernetes-int-or-string: true
                  categorical:
                    type: array
                    description: Columns to treat as categories, though they hold numbers or are nearly unique.
                    items:
                      x-kubernetes-int-or-string: true
                  numeric:
                    type: array
                    description: Columns to read as numbers, however many of their values are something else.
                    items:
                      x-kubernetes-int-or-string: true
                  missing:
                    type: array
                    description: Further spellings of a missing value, such as `?` or -999. They add to those of
                      a model.
                    items:
                      x-kubernetes-preserve-unknown-fields: true
                  filter:
                    type: array
                    description: Conditions that a row must all meet. They also prune Hive partitions.
                    items:
                      type: object
                      required:
                      - column
                      description: 'A condition that a row must meet: a comparison, or a window of time.'
                      x-kubernetes-validations:
                      - rule: has(self.op) == has(dyn(self).value) && has(self.op) != has(self.last)
                        message: set either op and value, or last
                      - rule: '!has(self.asOf) || has(self.last)'
                        message: 'asOf is the time that last counts back from: set last, or remove asOf'
                      properties:
                        column:
                          description: The column or Hive partition key to compare.
                          x-kubernetes-int-or-string: true
                        op:
                          enum:
                          - ==
                          - '!='
                          - <
                          - <=
                          - '>'
                          - '>='
                          - in
                          - not in
                          type: string
                          description: The comparison.
                        value:
                          description: 'What to compare with: a list for `in` and `not in`.'
                          x-kubernetes-preserve-unknown-fields: true
                        last:
                          type: string
                          pattern: ^0*[1-9][0-9]*[smhdw]$
                          description: In place of `op` and `value`, keeps the dates or timestamps of this long
                            before `asOf`, such as `12h` or `30d`. Days and weeks are whole days, which end at the
                            last midnight UTC.
                        asOf:
                          type: string
                          description: 'The date, or the time with its zone, that `last` counts back from. Default:
                            the job''s annotation `xgbjob.dev/scheduled-at`, or else its creation time.'
                  delimiter:
                    type: string
                    minLength: 1
                    maxLength: 2
                    description: 'The character between the fields of a text file. Default: the `,`, `;`, `|` or
                      tab that it has.'
                  decimal:
                    enum:
                    - .
                    - ','
                    type: string
                    description: 'The decimal mark of a text file. Default: `"."`.'
                    default: .
                  encoding:
                    type: string
                    description: 'The character encoding of a text file. Default: `"utf-8"`.'
                    default: utf-8
                  skipRows:
                    type: integer
                    minimum: 0
                    description: 'Lines to skip at the top of each text file. A plain title above a header needs
                      none. Default: `0`.'
                    default: 0
                  split:
                    type: object
                    description: Shares of `train` to hold out. The split never depends on the number of workers.
                    x-kubernetes-validations:
                    - rule: (has(self.folds) || self.validation + self.test > 0.0) && self.validation + self.test
                        < 1.0
                      message: validation and test must add up to more than 0 and less than 1
                    - rule: '!has(self.folds) || self.validation == 0.0'
                      message: 'the folds are the validation rows: set either folds or validation, not both'
                    - rule: '!(has(self.stratify) && self.stratify && (has(self.by) || has(self.time)))'
                      message: 'stratify picks single rows at random: remove it, or by and time'
                    - rule: '!has(self.gap) || has(self.time)'
                      message: 'a gap lies in time: set time, or remove gap'
                    - rule: '[has(self.by), has(self.time)].filter(given, given).size() <= 1'
                      message: set either by or time, not both
                    properties:
                      validation:
                        type: number
                        minimum: 0
                        description: 'The share held out for validation. Default: `0`.'
                        maximum: 1
                        exclusiveMaximum: true
                        default: 0
                      test:
                        type: number
                        minimum: 0
                        description: 'The share held out for the final test. Default: `0`.'
                        maximum: 1
                        exclusiveMaximum: true
                        default: 0
                      folds:
                        type: integer
                        maximum: 20
                        minimum: 2
                        description: Cross-validates on this many folds of the rows that are not for the test, and
                          then trains on all.
                      seed:
                        type: integer
                        minimum: 0
                        description: 'Chooses the rows of a random split. Default: `0`.'
                        default: 0
                      stratify:
                        type: boolean
                        description: Gives every fold and every share the same mix of classes.
                      by:
                        description: Keeps rows with the same value of this column together.
                        x-kubernetes-int-or-string: true
                      time:
                        description: Holds out the latest rows by this column. Each fold learns from the rows before
                          its own.
                        x-kubernetes-int-or-string: true
                      gap:
                        description: 'With `time`, how long before held-out rows training ends: a duration such
                          as `7d` or `12h` for a column of dates, and otherwise a number in the column''s own unit.'
                        x-kubernetes-int-or-string: true
                  externalMemory:
                    type: boolean
                    description: 'Pages the training matrix through local disk, to train on more than fits in memory.
                      Default: `false`.'
                    default: false
                default: {}
              train:
                type: object
                required:
                - rounds
                description: Trains a model.
                properties:
                  rounds:
                    type: integer
                    maximum: 1000000
                    minimum: 1
                    description: Boosting rounds. With `initialModel`, the rounds to add.
                  params:
                    type: object
                    description: XGBoost's parameters, by its own names and aliases.
                    x-kubernetes-preserve-unknown-fields: true
                    default: {}
                  earlyStopping:
                    type: object
                    required:
                    - rounds
                    description: Stops when a validation metric stops improving, and cuts the model at its best
                      round.
                    properties:
                      rounds:
                        type: integer
                        minimum: 1
                        description: Rounds without an improvement after which training stops.
                      metric:
                        type: string
                        minLength: 1
                        description: 'The metric to watch, such as `auc` or `validation-auc`. Default: the last
                          on validation.'
                      minDelta:
                        type: number
                        minimum: 0
                        description: 'The smallest change that counts as an improvement. Default: `0`.'
                        default: 0
                  initialModel:
                    type: string
                    minLength: 1
                    maxLength: 2048
                    description: A job's output folder, a `promote.to` or a model file to continue from. Its parameters
                      are the defaults of `params`.
                  threshold:
                    description: The probability from which a binary model predicts the positive class, or for `binary:logitraw`
                      the margin. Give a number, or one goal to choose it for on the validation rows. The model
                      stores it.
                    minProperties: 1
                    maxProperties: 1
                    properties:
                      maximize:
                        type: string
                        description: The highest value of this metric.
                        enum:
                        - f1
                      precision:
                        type: number
                        maximum: 1
                        description: The most recall at this precision or more.
                        minimum: 0
                        exclusiveMinimum: true
                      recall:
                        type: number
                        maximum: 1
                        description: The most precision at this recall or more.
                        minimum: 0
                        exclusiveMinimum: true
                    x-kubernetes-preserve-unknown-fields: true
                    anyOf:
                    - required:
                      - maximize
                    - required:
                      - precision
                    - required:
                      - recall
              tune:
                type: object
                required:
                - trials
                description: Searches for the parameters that score best on the validation rows, and trains the
                  model with them.
                properties:
                  trials:
                    type: integer
                    maximum: 1000
                    minimum: 1
                    description: How many sets of parameters to try. The first is `train.params` as written.
                  metric:
                    type: string
                    minLength: 1
                    description: 'The metric to improve, such as `auc` or `validation-auc`. Default: the one that
                      early stopping watches, or else the last.'
                  space:
                    type: object
                    minProperties: 1
                    maxProperties: 32
                    description: 'The parameters to vary, by XGBoost''s names. Default: a space that suits the objective.'
                    additionalProperties:
                      type: object
                      description: 'The values that one parameter may take: a range, or a list.'
                      x-kubernetes-validations:
                      - rule: 'has(dyn(self).values) ? !(has(self.min) || has(self.max) || has(self.log)) : has(self.min)
                          && has(self.max)'
                        message: set either min and max, or values
                      - rule: '!has(self.min) || !has(self.max) || self.min < self.max'
                        message: min must be below max
                      - rule: '!has(self.log) || !self.log || !has(self.min) || self.min > 0.0'
                        message: a range with log must lie above 0
                      properties:
                        min:
                          type: number
                          description: The lowest value. A parameter that counts, such as `max_depth`, gets whole
                            numbers.
                        max:
                          type: number
                          description: The highest value.
                        log:
                          type: boolean
                          description: Draws from the range on a logarithmic scale.
                        values:
                          type: array
                          minItems: 1
                          maxItems: 64
                          description: The values to choose from.
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                  sampler:
                    enum:
                    - tpe
                    - random
                    - grid
                    type: string
                    description: 'How Optuna chooses the next parameters. A grid ends once all of its points are
                      tried. Default: `"tpe"`.'
                    default: tpe
                  prune:
                    type: boolean
                    description: 'Ends a trial early when it falls well behind earlier ones. Default: `true`.'
                    default: true
                  seed:
                    type: integer
                    minimum: 0
                    description: 'Decides the sampler''s draws. Default: `0`.'
                    default: 0
                  budgetSeconds:
                    type: integer
                    minimum: 1
                    description: Starts no further trial once the finished ones have taken this long. The trials
                      then depend on the job's speed.
              evaluate:
                type: object
                required:
                - model
                description: Scores a model on `data.test`.
                properties:
                  model:
                    type: string
                    minLength: 1
                    maxLength: 2048
                    description: A job's output folder, or a model file.
                  metrics:
                    type: array
                    minItems: 1
                    description: 'XGBoost''s metrics, or `precision`, `recall`, `f1`, `accuracy`, `brier` and `r2`.
                      Default: the metric of the model''s objective.'
                    items:
                      type: string
              predict:
                type: object
                required:
                - model
                description: Writes Parquet predictions for `data.test`, one row for each input row, in the input's
                  order.
                properties:
                  model:
                    type: string
                    minLength: 1
                    maxLength: 2048
                    description: A job's output folder, or a model file.
                  keep:
                    type: array
                    description: Input columns to carry along into the predictions.
                    items:
                      x-kubernetes-int-or-string: true
                  threshold:
                    type: number
                    description: Overrides the threshold that is stored with a binary model.
                  contributions:
                    type: object
                    description: 'Adds SHAP values to the predictions: what each feature adds to a row''s margin.'
                    properties:
                      top:
                        type: integer
                        maximum: 100
                        minimum: 1
                        description: 'Gives each row''s so many largest, with feature and value. Default: a column
                          for every feature, and one for the bias.'
              script:
                type: object
                required:
                - command
                description: Runs your own program on every worker, in `spec.image`, which needs nothing but `/bin/sh`.
                x-kubernetes-validations:
                - rule: '[has(self.configMap), has(self.source)].filter(given, given).size() <= 1'
                  message: set either configMap or source, not both
                - rule: self.channels.all(name, name.matches('^[A-Za-z0-9][-_.A-Za-z0-9]{0,63}$'))
                  message: name a channel with up to 64 letters, digits, -, _ and ., starting with a letter or digit
                properties:
                  command:
                    type: array
                    minItems: 1
                    description: The program and its arguments. No shell reads them.
                    items:
                      type: string
                      pattern: ^[^\x00]*$
                  convention:
                    enum:
                    - xgboost
                    - sagemaker
                    - kubeflow
                    type: string
                    description: 'Whose environment variables and folders the program expects. Default: `"xgboost"`.'
                    default: xgboost
                  configMap:
                    type: string
                    minLength: 1
                    maxLength: 253
                    description: A ConfigMap whose files are copied to the working folder, `/opt/ml/code`.
                  source:
                    type: string
                    minLength: 1
                    maxLength: 2048
                    description: A folder, a file, or a tar or zip archive that is copied to the working folder,
                      `/opt/ml/code`.
                  hyperparameters:
                    type: object
                    description: Appended to the command as `--key value`, sorted by key.
                    x-kubernetes-preserve-unknown-fields: true
                    default: {}
                  channels:
                    type: object
                    maxProperties: 20
                    description: The input data, by name.
                    additionalProperties:
                      type: object
                      required:
                      - uri
                      description: Files that are copied to each worker's disk before the script starts.
                      properties:
                        uri:
                          type: string
                          minLength: 1
                          maxLength: 2048
                          description: A file, a folder or a glob; `{a,b}` names several.
                        distribution:
                          enum:
                          - Replicated
                          - Sharded
                          type: string
                          description: 'Whether every process gets all files, or they are dealt out in turn, so
                            that some may get none. Default: `"Replicated"`.'
                          default: Replicated
                        contentType:
                          type: string
                          maxLength: 256
                          description: What a `sagemaker` script finds as the channel's `ContentType`.
                    default: {}
                  metrics:
                    type: array
                    maxItems: 40
                    description: Numbers to report, beside those in XGBoost's usual log lines.
                    items:
                      type: object
                      required:
                      - name
                      - regex
                      description: A number to pick out of the script's output.
                      properties:
                        name:
                          type: string
                          minLength: 1
                          maxLength: 255
                          description: Its key in `status.metrics`, such as `validation-rmse`.
                        regex:
                          type: string
                          minLength: 1
                          maxLength: 500
                          description: A Python regular expression whose first group is the number. `#011` stands
                            for a tab.
                    default: []
                  gracePeriodSeconds:
                    type: integer
                    maximum: 3600
                    minimum: 0
                    description: 'The time between SIGTERM and SIGKILL, when the script must stop. Default: `15`.'
                    default: 15
                  port:
                    type: integer
                    maximum: 65535
                    minimum: 1
                    description: 'For `kubeflow`: `MASTER_PORT` and `WORKER_PORT`. Default: `9999`.'
                    default: 9999
                  master:
                    type: object
                    description: Where worker 0 differs from the others, as Kubeflow's Master does.
                    properties:
                      command:
                        type: array
                        minItems: 1
                        description: Used in place of `script.command`.
                        items:
                          type: string
                          pattern: ^[^\x00]*$
                      port:
                        type: integer
                        maximum: 65535
                        minimum: 1
                        description: Used in place of `script.port`.
                      template:
                        type: object
                        description: Used in place of `spec.template`.
                        x-kubernetes-preserve-unknown-fields: true
              function:
                type: object
                required:
                - name
                - python
                - sha256
                description: One call of a Python function. The Python client fills this in.
                x-kubernetes-validations:
                - rule: has(self.payload) || has(self.storage)
                  message: set payload, storage or both
                properties:
                  name:
                    type: string
                    minLength: 1
                    maxLength: 256
                    description: The function's name.
                  python:
                    type: string
                    maxLength: 8
                    pattern: ^[0-9]+\.[0-9]+$
                    description: The Python version that pickled the call, such as `3.12`. The image must have the
                      same.
                  sha256:
                    type: string
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    description: The SHA-256 of the pickled call, which is checked before it is loaded.
                  payload:
                    type: string
                    maxLength: 349528
                    description: The pickled call in base64, up to 256 KiB of it. Without this it is `SHA256.pkl`
                      in `storage`.
                  storage:
                    type: string
                    minLength: 1
                    maxLength: 2048
                    description: A folder for a call or a result that is larger than 256 KiB.
                  keepAliveSeconds:
                    type: integer
                    maximum: 86400
                    minimum: 0
                    description: 'How long the pods then wait for another call that needs pods like them. Default:
                      `0`.'
                    default: 0
              federated:
                type: object
                required:
                - split
                - parties
                description: Trains one model on the data of several parties, which each keep their own rows.
                x-kubernetes-validations:
                - rule: self.parties.all(p, self.parties.exists_one(q, q.name == p.name))
                  message: give each party a name of its own
                - rule: self.split != 'vertical' || self.parties.exists_one(p, has(p.data.label))
                  message: in a vertical job exactly one party sets data.label
                - rule: self.split == 'vertical' || !has(self.rowsAligned)
                  message: 'rowsAligned is for a vertical job: remove it'
                properties:
                  split:
                    enum:
                    - horizontal
                    - vertical
                    type: string
                    description: Parties hold different rows of the same columns, or different columns of the same
                      rows.
                  parties:
                    type: array
                    minItems: 2
                    maxItems: 32
                    description: The parties. A vertical model has their columns in this order.
                    items:
                      type: object
                      required:
                      - name
                      description: One holder of data.
                      x-kubernetes-validations:
                      - rule: self.external || has(self.data.train)
                        message: a party needs data.train, unless it is external
                      properties:
                        name:
                          type: string
                          maxLength: 40
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          description: Its name in its certificate, in status and in messages.
                        data:
                          type: object
                          description: The party's own rows. What is not set here is taken from `spec.data`.
                          x-kubernetes-validations:
                          - rule: '[has(self.features), has(self.drop)].filter(given, given).size() <= 1'
                            message: set either features or drop, not both
                          - rule: '!(has(self.validation) && has(self.split) && self.split.validation > 0.0)'
                            message: set either validation or split.validation, not both
                          - rule: '!(has(self.validation) && has(self.split) && has(self.split.folds))'
                            message: 'the folds are the validation rows: set either validation or split.folds, not
                              both'
                          - rule: '!(has(self.test) && has(self.split) && self.split.test > 0.0)'
                            message: set either test or split.test, not both
                          properties:
                            train:
                              type: string
                              minLength: 1
                              maxLength: 2048
                              description: 'Training rows: a file, a folder or a glob; `{a,b}` names several.'
                            validation:
                              type: string
                              minLength: 1
                              maxLength: 2048
                              description: Rows that are scored after every round, and that early stopping watches.
                            test:
                              type: string
                              minLength: 1
                              maxLength: 2048
                              description: Rows that are scored once, by the saved model. `evaluate` and `predict`
                                read these.
                            format:
                              enum:
                              - csv
                              - parquet
                              - libsvm
                              - recordio
                              type: string
                              description: 'How the files are written. Default: from the file name.'
                            columns:
                              type: array
                              minItems: 1
                              description: Column names, for a file with no header.
                              items:
                                type: string
                            header:
                              type: boolean
                              description: 'Whether a text file starts with a header. Default: true, unless `columns`
                                is given.'
                            label:
                              description: 'The column to predict: its name or 0-based position.'
                              x-kubernetes-int-or-string: true
                            labelUpper:
                              description: The label's upper bound, for survival objectives.
                              x-kubernetes-int-or-string: true
                            positive:
                              type: object
                              description: Makes the label binary.
                              x-kubernetes-validations:
                              - rule: has(self.above) != has(dyn(self).values)
                                message: set exactly one of above and values
                              properties:
                                above:
                                  type: number
                                  description: Labels greater than this number are positive.
                                values:
                                  type: array
                                  minItems: 1
                                  description: These labels are positive.
                                  items:
                                    x-kubernetes-preserve-unknown-fields: true
                            weight:
                              description: The column of row weights.
                              x-kubernetes-int-or-string: true
                            offset:
                              type: object
                              required:
                              - column
                              description: A known part of each row's margin, such as the logarithm of its exposure.
                              properties:
                                column:
                                  description: The column that holds it.
                                  x-kubernetes-int-or-string: true
                                log:
                                  type: boolean
                                  description: 'Takes the column''s natural logarithm. Default: `false`.'
                                  default: false
                            group:
                              description: The query column, for ranking.
                              x-kubernetes-int-or-string: true
                            features:
                              type: array
                              minItems: 1
                              description: 'The columns to learn from, in order. Default: every column that has
                                no other role.'
                              items:
                                x-kubernetes-int-or-string: true
                            drop:
                              type: array
                              description: Columns to leave out.
                              items:
                                x-kubernetes-int-or-string: true
                            categorical:
                              type: array
                              description: Columns to treat as categories, though they hold numbers or are nearly
                                unique.
                              items:
                                x-kubernetes-int-or-string: true
                            numeric:
                              type: array
                              description: Columns to read as numbers, however many of their values are something
                                else.
                              items:
                                x-kubernetes-int-or-string: true
                            missing:
                              type: array
                              description: Further spellings of a missing value, such as `?` or -999. They add to
                                those of a model.
                              items:
                                x-kubernetes-preserve-unknown-fields: true
                            filter:
                              type: array
                              description: Conditions that a row must all meet. They also prune Hive partitions.
                              items:
                                type: object
                                required:
                                - column
                                description: 'A condition that a row must meet: a comparison, or a window of time.'
                                x-kubernetes-validations:
                                - rule: has(self.op) == has(dyn(self).value) && has(self.op) != has(self.last)
                                  message: set either op and value, or last
                                - rule: '!has(self.asOf) || has(self.last)'
                                  message: 'asOf is the time that last counts back from: set last, or remove asOf'
                                properties:
                                  column:
                                    description: The column or Hive partition key to compare.
                                    x-kubernetes-int-or-string: true
                                  op:
                                    enum:
                                    - ==
                                    - '!='
                                    - <
                                    - <=
                                    - '>'
                                    - '>='
                                    - in
                                    - not in
                                    type: string
                                    description: The comparison.
                                  value:
                                    description: 'What to compare with: a list for `in` and `not in`.'
                                    x-kubernetes-preserve-unknown-fields: true
                                  last:
                                    type: string
                                    pattern: ^0*[1-9][0-9]*[smhdw]$
                                    description: In place of `op` and `value`, keeps the dates or timestamps of
                                      this long before `asOf`, such as `12h` or `30d`. Days and weeks are whole
                                      days, which end at the last midnight UTC.
                                  asOf:
                                    type: string
                                    description: 'The date, or the time with its zone, that `last` counts back from.
                                      Default: the job''s annotation `xgbjob.dev/scheduled-at`, or else its creation
                                      time.'
                            delimiter:
                              type: string
                              minLength: 1
                              maxLength: 2
                              description: 'The character between the fields of a text file. Default: the `,`, `;`,
                                `|` or tab that it has.'
                            decimal:
                              enum:
                              - .
                              - ','
                              type: string
                              description: The decimal mark of a text file.
                            encoding:
                              type: string
                              description: The character encoding of a text file.
                            skipRows:
                              type: integer
                              minimum: 0
                              description: Lines to skip at the top of each text file, such as a title.
                            split:
                              type: object
                              description: Shares of `train` to hold out. The split never depends on the number
                                of workers.
                              x-kubernetes-validations:
                              - rule: (has(self.folds) || self.validation + self.test > 0.0) && self.validation
                                  + self.test < 1.0
                                message: validation and test must add up to more than 0 and less than 1
                              - rule: '!has(self.folds) || self.validation == 0.0'
                                message: 'the folds are the validation rows: set either folds or validation, not
                                  both'
                              - rule: '!(has(self.stratify) && self.stratify && (has(self.by) || has(self.time)))'
                                message: 'stratify picks single rows at random: remove it, or by and time'
                              - rule: '!has(self.gap) || has(self.time)'
                                message: 'a gap lies in time: set time, or remove gap'
                              - rule: '[has(self.by), has(self.time)].filter(given, given).size() <= 1'
                                message: set either by or time, not both
                              properties:
                                validation:
                                  type: number
                                  minimum: 0
                                  description: 'The share held out for validation. Default: `0`.'
                                  maximum: 1
                                  exclusiveMaximum: true
                                  default: 0
                                test:
                                  type: number
                                  minimum: 0
                                  description: 'The share held out for the final test. Default: `0`.'
                                  maximum: 1
                                  exclusiveMaximum: true
                                  default: 0
                                folds:
                                  type: integer
                                  maximum: 20
                                  minimum: 2
                                  description: Cross-validates on this many folds of the rows that are not for the
                                    test, and then trains on all.
                                seed:
                                  type: integer
                                  minimum: 0
                                  description: 'Chooses the rows of a random split. Default: `0`.'
                                  default: 0
                                stratify:
                                  type: boolean
                                  description: Gives every fold and every share the same mix of classes.
                                by:
                                  description: Keeps rows with the same value of this column together.
                                  x-kubernetes-int-or-string: true
                                time:
                                  description: Holds out the latest rows by this column. Each fold learns from the
                                    rows before its own.
                                  x-kubernetes-int-or-string: true
                                gap:
                                  description: 'With `time`, how long before held-out rows training ends: a duration
                                    such as `7d` or `12h` for a column of dates, and otherwise a number in the column''s
                                    own unit.'
                                  x-kubernetes-int-or-string: true
                            externalMemory:
                              type: boolean
                              description: Pages the training matrix through local disk, to train on more than fits
                                in memory.
                            id:
                              description: The column that identifies a row. It is no feature, and in a vertical
                                job all parties' must match.
                              x-kubernetes-int-or-string: true
                          default: {}
                        resources:
                          type: object
                          description: 'What its pod gets. Default: `spec.resources`.'
                          properties:
                            cpu:
                              description: The CPU request, such as 8 or `500m`. XGBoost runs one thread for each
                                CPU, rounded up.
                              x-kubernetes-int-or-string: true
                              maxLength: 32
                              x-kubernetes-validations:
                              - rule: 'type(self) == int ? self > 0 : self.matches(r''^([0-9]+(?:\.[0-9]+)?)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$'')
                                  && self.matches(''[1-9]'')'
                                message: write a quantity above zero, such as 2, 500m or 32Gi
                            memory:
                              description: The memory request and limit, such as `32Gi`.
                              x-kubernetes-int-or-string: true
                              maxLength: 32
                              x-kubernetes-validations:
                              - rule: 'type(self) == int ? self > 0 : self.matches(r''^([0-9]+(?:\.[0-9]+)?)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$'')
                                  && self.matches(''[1-9]'')'
                                message: write a quantity above zero, such as 2, 500m or 32Gi
                            gpu:
                              type: integer
                              maximum: 16
                              minimum: 0
                              description: 'GPUs (`nvidia.com/gpu`). One rank runs on each. Default: `0`.'
                              default: 0
                            scratch:
                              description: Local disk for parsed rows and external memory, such as `50Gi`.
                              x-kubernetes-int-or-string: true
                              maxLength: 32
                              x-kubernetes-validations:
                              - rule: 'type(self) == int ? self > 0 : self.matches(r''^([0-9]+(?:\.[0-9]+)?)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$'')
                                  && self.matches(''[1-9]'')'
                                message: write a quantity above zero, such as 2, 500m or 32Gi
                        serviceAccountName:
                          type: string
                          description: 'The service account of its pod. Default: `spec.serviceAccountName`.'
                        template:
                          type: object
                          description: A pod template laid over its pod, after `spec.template`.
                          x-kubernetes-preserve-unknown-fields: true
                        output:
                          type: string
                          minLength: 1
                          maxLength: 2048
                          description: A folder for its own copy of the results, which it writes itself. It takes
                            `output`'s placeholders.
                        external:
                          type: boolean
                          description: 'Makes no pod. The party runs `xgbjob party join` on a machine of its own.
                            Default: `false`.'
                          default: false
                  rowsAligned:
                    type: boolean
                    description: Vouches that vertical parties hold the same rows in the same order, where they
                      have no `data.id`.
                  expose:
                    type: object
                    description: How outside parties reach the tracker.
                    x-kubernetes-validations:
                    - rule: '!has(self.type) || self.type == ''ClusterIP'' || self.names.size() > 0'
                      message: name the DNS names or addresses that parties dial in names
                    - rule: '!has(self.type) || self.type != ''NodePort'' || self.port != 8471'
                      message: 'NodePort needs port: choose two free node ports in a row, such as 30070 and 30071'
                    - rule: '!has(self.sourceRanges) || self.type == ''LoadBalancer'''
                      message: sourceRanges needs the type LoadBalancer
                    properties:
                      type:
                        enum:
                        - ClusterIP
                        - NodePort
                        - LoadBalancer
                        type: string
                        description: 'The type of the job''s Service. With `ClusterIP`, bring your own TCP route
                          or port-forward. Default: `"ClusterIP"`.'
                        default: ClusterIP
                      names:
                        type: array
                        maxItems: 16
                        description: The DNS names or IPv4 addresses that parties dial. The tracker's certificate
                          is made out to them.
                        items:
                          type: string
                          maxLength: 253
                          pattern: ^[A-Za-z0-9]([-.A-Za-z0-9]*[A-Za-z0-9])?$
                        default: []
                      port:
                        type: integer
                        maximum: 65534
                        minimum: 1
                        description: 'Parties dial this port and the next one. With `NodePort` they are the node
                          ports. Default: `8471`.'
                        default: 8471
                      annotations:
                        type: object
                        description: For the Service, such as a cloud's load balancer settings.
                        additionalProperties:
                          type: string
                      sourceRanges:
                        type: array
                        minItems: 1
                        description: 'The CIDRs that the load balancer admits. Default: all.'
                        items:
                          type: string
                    default: {}
              require:
                type: array
                maxItems: 32
                description: A quality gate. A miss fails the job, keeps the report and publishes no model.
                items:
                  type: object
                  required:
                  - metric
                  description: A bound that a final metric must meet.
                  x-kubernetes-validations:
                  - rule: has(self.min) || has(self.max)
                    message: set min, max or both
                  - rule: '!has(self.min) || !has(self.max) || self.min <= self.max'
                    message: min must not be above max
                  properties:
                    metric:
                      type: string
                      minLength: 1
                      description: A key of `status.metrics`, such as `validation-auc`.
                    min:
                      type: number
                      description: The lowest value that passes.
                    max:
                      type: number
                      description: The highest value that passes.
              promote:
                type: object
                required:
                - to
                description: Scores the current model on this job's held-out rows, and replaces it if the new one
                  is better.
                properties:
                  to:
                    type: string
                    minLength: 1
                    maxLength: 2048
                    description: The folder that keeps the promoted models and names the current one; `{name}`,
                      `{namespace}` and `{uid}` are filled in.
                  metric:
                    type: string
                    maxLength: 128
                    pattern: ^(validation|test)-.+$
                    description: 'What both models are compared by, such as `test-auc`. Default: the metric that
                      the job watches, on the test rows if there are any, or else on the validation rows.'
                  minGain:
                    type: number
                    minimum: 0
                    description: 'By how much the new model must be better, at least. A tie keeps the current one.
                      Default: `0`.'
                    default: 0
              report:
                type: object
                description: What the report of a `train` or `evaluate` job has beyond the usual.
                properties:
                  segments:
                    type: array
                    minItems: 1
                    maxItems: 8
                    description: Columns, which need not be features. The report has the metrics of each value with
                      5 rows or more.
                    items:
                      x-kubernetes-int-or-string: true
                  predictions:
                    type: object
                    description: Writes the prediction of every validation and test row to `held-out/`, as Parquet.
                      With `data.split.folds`, a row is predicted by the fold that held it out.
                    properties:
                      keep:
                        type: array
                        description: Input columns to carry along into the predictions.
                        items:
                          x-kubernetes-int-or-string: true
              checkpoint:
                type: object
                description: Where checkpoints go, and how often. With no place given, the operator makes a claim.
                x-kubernetes-validations:
                - rule: '[has(self.claimName), has(self.uri), has(self.size)].filter(given, given).size() <= 1'
                  message: set only one of claimName, uri, and size or storageClassName
                - rule: '[has(self.claimName), has(self.uri), has(self.storageClassName)].filter(given, given).size()
                    <= 1'
                  message: set only one of claimName, uri, and size or storageClassName
                properties:
                  claimName:
                    type: string
                    minLength: 1
                    maxLength: 253
                    description: A PersistentVolumeClaim of your own. The operator never deletes it.
                  size:
                    description: 'The size of the claim that the operator makes. Default: 1Gi.'
                    x-kubernetes-int-or-string: true
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: 'type(self) == int ? self > 0 : self.matches(r''^([0-9]+(?:\.[0-9]+)?)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$'')
                        && self.matches(''[1-9]'')'
                      message: write a quantity above zero, such as 2, 500m or 32Gi
                  storageClassName:
                    type: string
                    description: 'The storage class of the claim that the operator makes. Default: the cluster''s.'
                  uri:
                    type: string
                    minLength: 1
                    maxLength: 2048
                    description: A folder in an object store, used in place of a claim. It takes the placeholders
                      of `output`.
                  everySeconds:
                    type: integer
                    minimum: 1
                    description: 'The time between checkpoints. Default: `30`.'
                    default: 30
                  everyRounds:
                    type: integer
                    minimum: 1
                    description: Also writes a checkpoint whenever the round is a multiple of this.
                  keep:
                    type: integer
                    minimum: 1
                    description: 'Full checkpoints to keep, each with the increments that follow it. Default: `2`.'
                    default: 2
                  reclaimPolicy:
                    enum:
                    - Retain
                    - Delete
                    type: string
                    description: Whether a claim that the operator made outlives the job. By default it does if
                      the output is to go on it, unless the job leaves neither results nor a checkpoint there.
                default: {}
              output:
                type: string
                minLength: 1
                maxLength: 2048
                description: 'The folder for the results; `{name}`, `{namespace}` and `{uid}` are filled in. Default:
                  beside the checkpoints.'
              overwrite:
                type: boolean
                description: 'Replaces another job''s results or a longer model in `output`, which otherwise fail
                  this job. Default: `false`.'
                default: false
              tracking:
                type: object
                required:
                - mlflow
                description: Records the job's parameters, metrics, report and model. A server that fails never
                  fails the job.
                properties:
                  mlflow:
                    type: object
                    required:
                    - uri
                    description: Records the job as one MLflow run. Give credentials in `env` or `envFrom`, by MLflow's
                      variables.
                    x-kubernetes-validations:
                    - rule: self.uri.matches('^https?://[^/?#@ ]+(/[^?#@ ]*)?$')
                      message: 'uri must be an http:// or https:// address with no password or query: put credentials
                        in env'
                    properties:
                      uri:
                        type: string
                        maxLength: 1024
                        description: The tracking server, such as `http://mlflow.mlflow:5000`. It is also the model
                          registry.
                      experiment:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: 'The experiment''s name. It is created if there is none. Default: `"Default"`.'
                        default: Default
                      registerAs:
                        type: string
                        maxLength: 256
                        pattern: ^[^/:]+$
                        description: A registered model, of which the job's becomes a version. On promotion it gets
                          the alias `champion`.
              runPolicy:
                type: object
                description: Retries, deadlines and clean-up. These can be changed while the job runs.
                properties:
                  backoffLimit:
                    type: integer
                    minimum: 0
                    description: 'Crashes to recover from before the job fails. Evictions, preemptions and lost
                      nodes do not count. Default: `6`.'
                  activeDeadlineSeconds:
                    type: integer
                    minimum: 1
                    description: Fails the job this long after it starts. Resuming or retrying it restarts the clock.
                  ttlSecondsAfterFinished:
                    type: integer
                    minimum: 0
                    description: Deletes the job this long after it finishes.
                  suspend:
                    type: boolean
                    description: 'Writes a checkpoint and gives every pod back, until it is set to false again.
                      Default: `false`.'
                    default: false
                  retry:
                    type: integer
                    minimum: 1
                    description: Raise it, from none to 1 and so on, and a failed job goes on from its checkpoint.
                      The same edit may change `resources`, `scheduling` and the templates.
                  cleanPodPolicy:
                    enum:
                    - Running
                    - All
                    - None
                    type: string
                    description: 'Pods to delete when the job ends. `Running` keeps those that have exited, for
                      their logs. Default: `"Running"`.'
                  stallTimeoutSeconds:
                    type: integer
                    minimum: 1
                    description: 'How long a pod may be silent, or all ranks idle, before the pod at fault is replaced.
                      Default: 60. Only when this is set must a script also print something that often.'
                  startupTimeoutSeconds:
                    type: integer
                    minimum: 1
                    description: 'How long the scheduled workers of a job that is starting wait for the others,
                      before it gives them back and tries later. The wait for a ResourceQuota is 60 s at most, unless
                      the job can shrink. Default: `300`.'
                  shrinkAfterSeconds:
                    type: integer
                    minimum: 0
                    description: 'With `minWorkers`, how long the other workers stand idle while a replacement has
                      no node or quota, before they go on without it. Default: 10.'
                default: {}
              scheduling:
                type: object
                description: How the job's pods are queued and placed.
                properties:
                  gang:
                    enum:
                    - volcano
                    - coscheduling
                    type: string
                    description: Makes a PodGroup of this scheduler, so that the workers start together or not at
                      all.
                  queue:
                    type: string
                    description: The Volcano queue.
                  priorityClassName:
                    type: string
                    description: The priority class of all of the job's pods.
              upload:
                type: object
                required:
                - sha256
                - files
                - sizeMebibytes
                description: The local files that `xgbjob submit` sends. It writes this field, and no worker starts
                  without them.
                properties:
                  sha256:
                    type: string
                    pattern: ^[0-9a-f]{64}$
                    description: The digest of their index, which has each file's path and the digests of the contents.
                  files:
                    type: integer
                    maximum: 10000
                    minimum: 1
                    description: How many they are.
                  sizeMebibytes:
                    type: integer
                    maximum: 4096
                    minimum: 0
                    description: Their size in MiB, rounded up.
          status:
            type: object
            description: The job's state, written by the operator.
            properties:
              phase:
                enum:
                - Pending
                - Running
                - Recovering
                - Suspended
                - Succeeded
                - Failed
                type: string
                description: Where the job is in its life.
              reason:
                type: string
                description: The cause in one word, whenever the job waits, recovers or has failed.
              message:
                type: string
                description: The cause in one sentence.
              conditions:
                type: array
                description: Standard conditions, for `kubectl wait`.
                items:
                  type: object
                  description: One aspect of the state.
                  properties:
                    type:
                      type: string
                      description: The aspect.
                    status:
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                      description: Whether it holds.
                    reason:
                      type: string
                      description: The cause, in one word.
                    message:
                      type: string
                      description: The cause, in one sentence.
                    lastTransitionTime:
                      type: string
                      format: date-time
                      description: When `status` last changed.
                    observedGeneration:
                      type: integer
                      description: The generation of the spec that this was derived from.
              observedGeneration:
                type: integer
                description: The generation of the spec that this status was derived from.
              observedRetry:
                type: integer
                description: The value of `runPolicy.retry` that this status was derived from.
              progress:
                type: object
                description: How far training has come.
                properties:
                  round:
                    type: integer
                    description: Rounds finished.
                  rounds:
                    type: integer
                    description: Rounds asked for.
                  etaSeconds:
                    type: integer
                    description: The time left, at the pace of recent rounds.
                  earlierRounds:
                    type: integer
                    description: In a job with trials, the rounds before the trial or the final training that `round`
                      is of. The end of each trial counts as one more.
              tuning:
                type: object
                description: How far the search has come.
                properties:
                  metric:
                    type: string
                    description: The metric that it improves.
                  trials:
                    type: integer
                    description: The trials that it will have, as far as is known.
                  done:
                    type: integer
                    description: The trials that have ended, in whatever way.
                  pruned:
                    type: integer
                    description: Those of them that were ended early.
                  failed:
                    type: integer
                    description: Those of them whose parameters did not work.
                  best:
                    type: object
                    description: The trial that has scored best so far.
                    properties:
                      trial:
                        type: integer
                        description: Its number, from 1.
                      score:
                        type: number
                        description: Its value of the metric, on the validation rows.
                      rounds:
                        type: integer
                        description: The rounds after which it had that score.
                      params:
                        type: object
                        description: The parameters in which it differs from `train.params`.
                        x-kubernetes-preserve-unknown-fields: true
                  summary:
                    type: string
                    description: The trials as `kubectl get` shows them, such as `12/60`.
              metrics:
                type: object
                description: The latest round's metrics; at the end, the saved model's. Non-finite values are left
                  out.
                additionalProperties:
                  type: number
              watched:
                type: string
                description: The metric that `kubectl get` shows, with its value. Until a tuned job ends, the best
                  trial's.
              positiveClass:
                type: string
                description: With two classes, the one that the model gives the probability of, such as `fraud`
                  or `above 15`.
              rows:
                type: object
                description: 'Rows used: `train`, `validation` and `test`.'
                additionalProperties:
                  type: integer
              asOf:
                type: string
                format: date-time
                description: 'The time that filters with `last` count back from: when the job was scheduled, or
                  else created.'
              windows:
                type: array
                description: What each of those filters keeps.
                items:
                  type: object
                  description: The span of time that a filter with `last` keeps.
                  properties:
                    column:
                      description: The filter's column.
                      x-kubernetes-int-or-string: true
                    start:
                      type: string
                      format: date-time
                      description: The earliest time that it keeps.
                    end:
                      type: string
                      format: date-time
                      description: It keeps what is before this time.
              workers:
                type: array
                description: The ranks.
                items:
                  type: object
                  description: One XGBoost process.
                  properties:
                    rank:
                      type: integer
                      description: Its rank in the collective.
                    pod:
                      type: string
                      description: Its pod.
                    pid:
                      type: integer
                      description: Its process, under `xgbjob run`.
                    rows:
                      type: integer
                      description: Its shard of the training rows, or of the rows to score.
                    device:
                      type: string
                      description: The device that XGBoost really uses.
              parties:
                type: array
                description: In a federated job, who has joined and who is awaited.
                items:
                  type: object
                  description: One party of a federated job.
                  properties:
                    name:
                      type: string
                      description: Its name.
                    state:
                      enum:
                      - Joined
                      - Awaited
                      type: string
                      description: Whether the tracker hears from it.
                    external:
                      type: boolean
                      description: Whether it runs outside the cluster.
                    rows:
                      type: integer
                      description: Its training rows.
              tracker:
                type: object
                description: The current tracker.
                properties:
                  pod:
                    type: string
                    description: Its pod.
                  pid:
                    type: integer
                    description: Its process, under `xgbjob run`.
              replicas:
                type: integer
                description: Worker pods, for `kubectl scale`.
              activeWorkers:
                type: integer
                description: The workers that train or score now. With `minWorkers` they may be fewer than `spec.workers`.
              restarts:
                type: integer
                description: Recoveries so far.
              usage:
                type: object
                description: What the job's pods have held on their nodes, through all suspensions and retries.
                properties:
                  time:
                    type: string
                    format: date-time
                    description: When they last came to hold more or less. The seconds are counted until then.
                  cpuSeconds:
                    type: number
                    description: The CPUs that they requested, times the seconds that they held them.
                  gpuSeconds:
                    type: integer
                    description: The same for their GPUs.
                  cpus:
                    type: number
                    description: The CPUs that they have held since.
                  gpus:
                    type: integer
                    description: The GPUs that they have held since.
              images:
                type: object
                description: The images, resolved once and used for every replacement pod.
                properties:
                  worker:
                    type: string
                    description: The workers' image.
                  tracker:
                    type: string
                    description: The tracker's image.
                  pullSecrets:
                    type: array
                    description: The Secrets that the chart names for pulling them.
                    items:
                      type: string
              defaults:
                type: object
                description: The chart's `jobs.defaults` as they were when the job started. They lie under `spec`.
                x-kubernetes-preserve-unknown-fields: true
              clusterAssignsIds:
                type: boolean
                description: Whether the job's pods leave their user and group ids to the cluster, as OpenShift
                  demands.
              checkpoint:
                type: object
                description: The newest checkpoint.
                properties:
                  round:
                    type: integer
                    description: The rounds that it holds.
                  uri:
                    type: string
                    description: Where it is.
                  time:
                    type: string
                    format: date-time
                    description: When it was written.
              resumed:
                type: object
                description: The latest time that training went on after a break, or from an earlier job's checkpoints.
                properties:
                  round:
                    type: integer
                    description: The rounds that it already had.
                  id:
                    type: string
                    description: Differs each time.
              model:
                type: object
                description: The published model.
                properties:
                  uri:
                    type: string
                    description: Where it is.
                  sha256:
                    type: string
                    description: The SHA-256 of the file.
                  treesSha256:
                    type: string
                    description: The SHA-256 of its intercept, splits and leaves, which the number of workers does
                      not change.
                  bestIteration:
                    type: integer
                    description: The 0-based round that early stopping cut it at.
                  threshold:
                    type: number
                    description: The score from which it predicts the positive class, if `train.threshold` gave
                      it one.
              promotion:
                type: object
                description: How the job's model, the challenger, fared against the current one, the champion.
                properties:
                  verdict:
                    enum:
                    - Promoted
                    - Kept
                    - Incomparable
                    - Unwritable
                    type: string
                    description: '`Promoted`: it became the current model. `Kept`: the champion stays, since the
                      challenger is not better by `minGain`. `Incomparable`: the champion stays, since it could
                      not be scored alike. `Unwritable`: the challenger has won, but could not be stored in `to`.'
                  message:
                    type: string
                    description: The verdict and its cause, in one sentence.
                  metric:
                    type: string
                    description: What they were compared by.
                  challengerScore:
                    type: number
                    description: The job's own value of the metric, if that is finite.
                  championScore:
                    type: number
                    description: The champion's value on the same rows, if there was a champion and that is finite.
                  to:
                    type: string
                    description: The folder that names the current model.
                  model:
                    type: string
                    description: The folder in `to` that holds the job's model, if it was promoted.
                  champion:
                    type: string
                    description: The folder in `to` that holds the champion, if there was one.
              result:
                type: object
                description: What a function returned or raised, as a pickle.
                properties:
                  sha256:
                    type: string
                    description: Its SHA-256, which is checked before it is loaded.
                  configMap:
                    type: string
                    description: The ConfigMap that holds the traceback, and the pickle unless that is in `function.storage`.
              tracking:
                type: object
                description: The job's run in MLflow.
                properties:
                  runId:
                    type: string
                    description: Its ID.
                  url:
                    type: string
                    description: Its page, under `spec.tracking.mlflow.uri`.
                  version:
                    type: string
                    description: The version of `registerAs` that the job's model has become.
              output:
                type: string
                description: The folder that holds the results.
              warnings:
                type: array
                description: What the job did differently from what the manifest says, or cannot promise.
                items:
                  type: string
              startTime:
                type: string
                format: date-time
                description: When the job started, or was last resumed or retried.
              completionTime:
                type: string
                format: date-time
                description: When the job succeeded or failed.
              ledger:
                type: object
                description: The operator's own bookkeeping. Its fields are not a public interface.
                x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-validations:
        - rule: has(self.status) || !has(self.spec.federated) || self.spec.federated.split != 'vertical' || (has(self.spec.federated.rowsAligned)
            && self.spec.federated.rowsAligned) || self.spec.federated.parties.all(p, has(p.data.id))
          message: 'nothing shows that the vertical parties'' rows line up: set each party''s data.id, or set federated.rowsAligned
            to true if all hold the same rows in the same order'
        - rule: has(self.status) || !has(self.spec.output) || self.spec.output.matches('^([^{}]|[{](name|namespace|uid)[}])*$')
          message: 'spec.output has an unknown placeholder: only {name}, {namespace} and {uid} are filled in'
        - rule: has(self.status) || !has(self.spec.checkpoint.uri) || self.spec.checkpoint.uri.matches('^([^{}]|[{](name|namespace|uid)[}])*$')
          message: 'spec.checkpoint.uri has an unknown placeholder: only {name}, {namespace} and {uid} are filled
            in'
        - rule: has(self.status) || !has(self.spec.promote) || !has(self.spec.promote.to) || self.spec.promote.to.matches('^([^{}]|[{](name|namespace|uid)[}])*$')
          message: 'spec.promote.to has an unknown placeholder: only {name}, {namespace} and {uid} are filled in'
        - rule: has(self.status) || !has(self.spec.federated) || self.spec.federated.parties.all(p, !has(p.output)
            || p.output.matches('^([^{}]|[{](name|namespace|uid)[}])*$'))
          message: 'a party''s output has an unknown placeholder: only {name}, {namespace} and {uid} are filled
            in'
        - rule: '!(has(self.spec.runPolicy.retry) && (!has(oldSelf.spec.runPolicy.retry) || self.spec.runPolicy.retry
            > oldSelf.spec.runPolicy.retry)) || (has(oldSelf.status) && has(oldSelf.status.phase) && oldSelf.status.phase
            == ''Failed'')'
          message: only a failed job can be retried
          fieldPath: .spec.runPolicy.retry
