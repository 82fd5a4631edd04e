site_name: episodic_rl
site_description: Reinforcement learning with memory
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    primary: blue grey
    accent: deep orange
extra_css: [style.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets:
      base_path: [!relative $config_dir]
      check_paths: true
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_", "!^(KIND|check_obs|check_step|from_state|nest|of|advance|check_same_network|restore|shorten|slots|state|windows|add_extra|write_start|write_step)$"]
            docstring_section_style: list
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Quick start: index.md
  - Your problem:
      - guides/own-env.md
      - guides/continuous.md
      - guides/real-systems.md
      - guides/teams.md
      - guides/goals.md
      - guides/long-episodes.md
  - Training:
      - guides/settings.md
      - guides/head-start.md
      - guides/resuming.md
      - guides/not-learning.md
      - guides/devices.md
  - Judging and shipping:
      - guides/judging.md
      - guides/reports.md
      - guides/deployment.md
  - Going further:
      - guides/own-method.md
      - guides/own-core.md
      - guides/buffers.md
      - guides/pixels.md
      - guides/migrating.md
  - Concepts:
      - concepts/batches.md
      - concepts/episode-ends.md
      - concepts/learning.md
      - concepts/adapting.md
      - concepts/sac.md
  - Reference:
      - reference/api.md
      - reference/config.md
      - reference/command-line.md
      - reference/tasks.md
      - reference/metrics.md
      - reference/files.md
      - reference/limits.md
  - Results:
      - results/learning.md
      - results/actions.md
      - results/head-start.md
      - results/teams-and-goals.md
      - results/speed.md
      - results/gpu.md
      - results/buffers.md
  - changelog.md
  - contributing.md
