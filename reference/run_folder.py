"""A run folder's files and the keys of its summary. The tutorials' tests fail on any that are not listed."""

from collections.abc import Iterator

from reference.markdown import table

INTRODUCTION = """\
A run folder holds no key, and no example of your data unless `runtime.show_examples` asks for it.
[Metrics](../metrics.md) defines the figures. In CSV files, text that a spreadsheet would evaluate starts
with an added apostrophe."""
# Names that share a description are separated by spaces.
FILES = {
    "report.html": "The results, in one page that works offline.",
    "report-shareable.html": "A copy with small cells suppressed.",
    "model-card.md": "What whoever receives the model should know about it.",
    "summary.json": "The test results, events and cost.",
    "groups.csv": "The test results, with a row for each site and group.",
    "history.csv": "Each site's validation results after each round. Round 0 is the starting model. "
    "With secure aggregation they are pooled, as the site `all sites`.",
    "traces.csv": "What the method tracks by round, such as MWR's group weights.",
    "influence.csv": "For a table, how far each input moves the `log_odds` between one standard deviation "
    "below its mean and one above, its `share` of all inputs' effect, and which class it `favours`.",
    "config.yaml": "The experiment, with every default filled in.",
    "model.safetensors": "The network's state dict.",
    "schema.json": "The model's classes, groups, feature encoding and scaling.",
    "inputs.json": "The training inputs' means, spreads, gaps and categories, by which `predict` checks new "
    "ones.",
    "provenance.json": "The `date`, the `model`'s hash, the server's `software`, a digest of each site's "
    "`data`, and the run that this one `continues` or `evaluates`.",
    "model.onnx model-raw.onnx": "What `fairfl export` writes.",
    "site-models/": "Each simulated site's own model, for a method that keeps them.",
    "sensors.safetensors": "Up to six training images through each simulated sensor.",
    "folds/": "Each fold's own run folder, after cross-validation.",
    "checkpoints/": "The state from which the run resumes. Each file has a version and a checksum. "
    "In a simulation without privacy settings it also holds the list of who was in which split, against "
    "which a guess at a patient's id can be tested.",
    "error.txt": "Why the run failed.",
    "flower.log": "Flower's log, with `--engine ray`.",
}
COMPARISON_FILES = {
    "report.html report-shareable.html": "The tables and plots, with links to each run's report.",
    "comparison.csv": "A row for each method, site and metric. `site` is empty for all sites together.",
    "joining.csv": "With `alone`, each site's gain or loss under each other method.",
    "comparison.json": "The list of runs, from which `fairfl report` writes the other files again.",
    "METHOD/seed-N/": "An ordinary run folder. With `--vary` it lies in a folder such as `training.lr=0.1/`.",
}
SUMMARY = {
    "format_version": "The version of the folder's format.",
    "status error": "`completed` or `failed`, and why. A run that a privacy budget ended early is completed.",
    "strategy with dataset model seed task label": "What was run, and what it predicts.",
    "rounds_completed rounds_planned": "How far the run came.",
    "personal has_global_model": "Whether sites were tested on models of their own, and whether "
    "`model.safetensors` is complete.",
    "positive_class audit comparator": "The class and columns that the figures are about.",
    "decision": "The fitted `rule`: its `slope`, `intercept`, and `threshold` on the calibrated probability.",
    "sites": "Each site's test results, with the keys below.",
    "overall shared_test_set": "The same, pooled over the sites, unless they all saw copies of one test set.",
    "beats_guessing": "Whether balanced accuracy is two standard errors above always guessing one class.",
    "warnings notes": "What to read before you trust the figures, and what the sites said about their data.",
    "privacy": "For each site, the `epsilon` and `delta` spent, which are `null` without differential "
    "privacy. With it, also the `unit`, what is `covered` and `public`, the noise in `training`, and the "
    "ledger's total for `all_runs`.",
    "secure_aggregation": "If it was on, the sites that `withheld` their test results, and whether the sum "
    "of their counts is in `overall` (`withheld_in_overall`). If any in that sum fine-tuned the model, "
    "`adapted` says how many.",
    "folds": "After cross-validation, each fold's figures over all sites.",
    "evaluation": "After `fairfl evaluate`, the `run` that was tested, and on which `records`. For "
    "other data, also each site's `drift`, those `left_out` as the model trained on them, and the sites "
    "where that is `unchecked`.",
    "continues": "With `model.continue_from`, that `run`, and whether it or one behind it trained "
    "`without_epsilon`.",
    "against_earlier": "With `model.continue_from`, the `verdict`, its `losers`, `winners` and those who "
    "`may_lose`; and the `old` and `new` scores `overall`, by `groups` and by `sites`.",
    "outcome": "The method's own results.",
    "events": "The `round`, `site`, `kind` and `text` of each fault, removal or spent budget.",
    "cost": "`seconds`, `bytes_down` and `bytes_up`, and encryption's `sealing_bytes` and `sealing_seconds`.",
}
SITE = {
    "accuracy balanced_accuracy wtpr btpr tprd tprsd": "The figures over the site's groups.",
    "auc brier sensitivity specificity ppv npv calibration confusion": "The figures of a diagnostic test.",
    "n": "The number of test examples.",
    "ci": "The 95% interval of each figure.",
    "groups": "For each group, `n`, `correct`, `tpr` and `ci`, and its own `fpr`, `auc`, `ppv` and `npv`.",
    "worst_group best_group groups_held training_examples": "The site's extremes, and what it trained on.",
    "attributes strata": "The figures for each level of each attribute, and for the attributes' crossing.",
    "comparator": "On the `n` examples that have a score, its `auc`, the `model_auc` and the `difference`.",
    "decision logit_offsets": "The threshold and offsets with which the site was tested.",
    "withheld_groups reported_only": "The groups too small to report, and the figures over the others.",
    "count_noise": "The standard deviation of the privacy noise on each count.",
    "findings": "Each finding's figures, as a task of two classes.",
    "underdiagnosis any_finding": "Of the `n` examples with a finding, those `missed` altogether and their "
    "`rate`; and the figures for having any finding.",
    "dice with_lesion empty": "The mean Dice of the images with a lesion, and their number; the number of "
    "images without one, and the share of them that are `left_clear`.",
}


def names_in(described: dict[str, str]) -> set[str]:
    return {name.rstrip("/") for names in described for name in names.split()}


def page() -> Iterator[str]:
    yield from ("# Run folder", INTRODUCTION, _table("File", FILES))
    yield from ("## `summary.json`", _table("Key", SUMMARY))
    yield from ("### Each site's results", _table("Key", SITE))
    yield from ("## A comparison's folder", _table("File", COMPARISON_FILES))


def _table(what: str, described: dict[str, str]) -> str:
    rows = ([", ".join(f"`{name}`" for name in names.split()), text] for names, text in described.items())
    return table([what, "Holds"], rows)
