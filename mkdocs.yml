site_name: snugfit
site_description: Name a memory limit, and your JAX function or model runs inside it with the same maths.
site_dir: build/manual
use_directory_urls: false # The built manual can then be read from the disk.

nav:
  - Start:
      - index.md
      - install.md
  - Fit a step:
      - library.md
      - levers.md
  - Train a model:
      - train.md
      - tasks.md
      - weights.md
      - reports.md
      - sweeps.md
      - devices.md
  - The five families:
      - capsnet.md
      - captioning.md
      - pix2pix.md
      - translation.md
      - originals.md
  - Reference:
      - commands.md
      - data.md
      - memory.md
      - workdir.md
      - faults.md
      - speed.md
      - results.md
      - architecture.md
  - API:
      - api/snugfit.md
      - api/train.md
      - api/data.md
      - api/models.md

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

theme:
  name: readthedocs
  highlightjs: false # It would come from another host. Pygments colours the code instead.
  navigation_depth: 3
extra_css: [manual.css]

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            heading_level: 2
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
            docstring_section_style: list
