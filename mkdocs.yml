site_name: curemix
site_description: Cure models in Python

theme:
  name: mkdocs
  # It would be fetched from the network.
  highlightjs: false

extra_css: [tables.css]

nav:
  - Home: index.md
  - Guides:
      - A clinical trial: tutorial.md
      - Lifetime survival: extrapolation.md
      - A cancer registry: registry.md
      - A loan book: credit.md
      - Forecasting events: forecasting.md
      - Designing a trial: design.md
  - Models:
      - Files: files.md
      - Outcomes: outcomes.md
      - Formulas: formulas.md
      - Latency and structure: latency.md
      - Learners and penalties: learners.md
      - Competing events: competing.md
      - Life tables and extrapolation: lifetime.md
  - Results:
      - What the defaults assume: defaults.md
      - Is follow-up long enough?: follow-up.md
      - Comparing and validating: choosing.md
      - Predictions: predictions.md
      - Intervals: intervals.md
      - Explanations: explanations.md
      - Plots: plots.md
      - Saving: saving.md
  - Method:
      - The method: method.md
      - Simulation: simulation.md
      - The study: study.md
      - Speed: speed.md
  - Reference:
      - The command: command.md
      - Python: reference.md
      - Coming from R: from-r.md
      - Contributing: contributing.md

validation:
  omitted_files: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      custom_templates: docs/templates
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            show_labels: false
            separate_signature: true
            merge_init_into_class: true
            members: false
