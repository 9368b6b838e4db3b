site_name: fairfl-flower
strict: true
use_directory_urls: false
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
# The theme's highlighter would come from a CDN.
theme: {name: readthedocs, highlightjs: false, navigation_depth: 2}
extra_css: [style.css]
markdown_extensions: [sane_lists]
nav:
  - Home: README.md
  - how-to/install.md
  - Tutorials:
      - tutorials/two-hospitals.md
      - tutorials/new-method.md
      - tutorials/deployed-federation.md
  - Bring your data:
      - how-to/tables.md
      - how-to/images.md
      - how-to/signals.md
      - how-to/findings.md
      - how-to/masks.md
      - how-to/check-sites.md
  - Train and judge:
      - how-to/experiments.md
      - how-to/choose-a-method.md
      - how-to/models.md
      - how-to/choose-privacy.md
      - how-to/secure-aggregation.md
      - how-to/compare.md
      - how-to/cross-validate.md
      - how-to/reports.md
      - how-to/go-faster.md
  - Use a model:
      - how-to/threshold.md
      - how-to/predict.md
      - how-to/export.md
      - how-to/evaluate.md
      - how-to/retrain.md
  - Deploy:
      - how-to/deploy.md
      - how-to/run-a-site.md
      - how-to/containers.md
      - how-to/flower-runtime.md
      - how-to/upgrade.md
  - Write code:
      - how-to/python.md
      - how-to/write-a-method.md
      - how-to/flower-app.md
      - how-to/reproduce.md
  - Reference:
      - reference/experiment.md
      - reference/site.md
      - reference/methods.md
      - reference/datasets.md
      - reference/commands.md
      - reference/python.md
      - reference/run-folder.md
      - metrics.md
      - glossary.md
  - Background:
      - results.md
      - reference/paper-tables.md
      - privacy-and-security.md
      - mwr.md
      - architecture.md
