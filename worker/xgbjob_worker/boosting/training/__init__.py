"""The training loop that built-in and federated jobs share, and the parts that they compose it with.

A task loads its rows and makes a `setup.TrainingSetup`. It then gives `loop.TrainingLoop` the parts that
vary: a `resumable.ResumableBooster` to bin, resume and boost, and a `final_model.FinalModel` to join and
score the trees.
"""
