"""The names of XGBoost's parameters, sorted by how a job treats them."""

ALIASES = {
    "learning_rate": "eta",
    "min_split_loss": "gamma",
    "reg_lambda": "lambda",
    "reg_alpha": "alpha",
    "random_state": "seed",
    "n_jobs": "nthread",
}
"""Each alias, with the main name that it stands for."""
KNOWN = {*ALIASES, *ALIASES.values()} | set(
    """
    aft_loss_distribution aft_loss_distribution_scale base_score booster colsample_bylevel
    colsample_bynode colsample_bytree device disable_default_eval_metric eval_metric expectile_alpha
    grow_policy huber_slope interaction_constraints lambdarank_normalization lambdarank_num_pair_per_sample
    lambdarank_pair_method lambdarank_score_normalization max_bin max_cached_hist_node max_cat_threshold
    max_cat_to_onehot max_delta_step max_depth max_leaves min_child_weight monotone_constraints
    multi_strategy ndcg_exp_gain normalize_type num_class num_parallel_tree objective one_drop
    quantile_alpha rate_drop sample_type sampling_method scale_pos_weight seed_per_iteration skip_drop
    subsample tree_method tweedie_variance_power updater verbosity
    """.split()  # noqa: SIM905
)
"""All parameters. They tell a misspelt name from one that an objective has no use for."""
OBSOLETE = {
    "enable_categorical",
    "gpu_id",
    "n_gpus",
    "predictor",
    "silent",
    "sketch_eps",
    "use_label_encoder",
}
"""Parameters of earlier releases, which are left out with a warning."""
ELSEWHERE = {
    "n_estimators": "train.rounds",
    "num_boost_round": "train.rounds",
    "num_round": "train.rounds",
    "early_stopping_rounds": "train.earlyStopping.rounds",
    "missing": "data.missing",
}
"""Arguments of XGBoost's functions, each with the field of the spec that takes its place."""
UNRESUMABLE = {"booster": ["gblinear"], "process_type": ["update"], "lambdarank_unbiased": ["true", "1"]}
"""Values that are refused: their state is neither shared among ranks nor held in a model's trees."""
