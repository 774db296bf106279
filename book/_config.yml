title: DLM against the ELBO
author: the dlm contributors
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [_build, results]

execute:
  execute_notebooks: "off" # chapters are committed with their outputs; `make refresh` renews them

bibtex_bibfiles: [references.bib]

parse:
  myst_enable_extensions: [dollarmath, colon_fence]

sphinx:
  config:
    extensions: # in full, to leave out Thebe, whose script fails on every page
      - jupyter_book
      - myst_nb
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_external_toc
      - sphinx_togglebutton
      - sphinxcontrib.bibtex
      - sphinx.ext.autodoc
      - sphinx.ext.napoleon
      - sphinx-mathjax-offline
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
    nb_render_markdown_format: myst
    bibtex_reference_style: author_year
    autodoc_typehints: none
    autodoc_member_order: bysource
    autodoc_preserve_defaults: true
    napoleon_use_param: false
    nitpick_ignore: [["py:exc", FloatingPointError]]
    html_theme_options:
      navbar_persistent: [] # otherwise the search box is doubled, and the menu is dead on phones
      home_page_in_toc: true
      use_fullscreen_button: false
