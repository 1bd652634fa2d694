# `make docs` builds the manual into site/.
site_name: lmact
site_description: Measures how language models learn to act from experience

theme:
  name: material
  font: false  # the site then loads nothing from other hosts
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]

plugins: [search]
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start: [index.md, tutorial.md, python.md]
  - Tasks: [benchmark.md, tasks.md, hidden-rules.md, more-tasks.md]
  - Learning: [prompts.md, methods.md, demonstrations.md, diagnosis.md, training.md, environments.md, lookalike.md]
  - Running: [sweeps.md, models.md, local-models.md, cost.md, resuming.md, cluster.md]
  - Results: [results.md, report.md, statistics.md]
  - Extending: [extending.md]
  - Reference:
      - reference/keys.md
      - reference/python.md
      - reference/commands.md
      - performance.md
      - development.md
