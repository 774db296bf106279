title: DLM against the ELBO
author: the dlm contributors
copyright: "2026–2027"
only_build_toc_files: true
exclude_patterns: [_build, results]

execute:
  execute_notebooks: "off" # chapters are committed with their outputs; `make refresh` renews them

bibtex_bibfiles: [references.bib]

parse:
  myst_enable_extensions: [dollarmath, colon_fence]

sphinx:
  local_extensions: {book_source: _ext, book_tables: _ext, book_text: _ext}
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
      - sphinx.ext.viewcode
      - sphinx-mathjax-offline
      - book_source
      - book_tables
      - book_text
    copybutton_prompt_text: "!" # a notebook's shell command is copied without it
    copybutton_only_copy_prompt_lines: false
    myst_heading_anchors: 2
    templates_path: [_templates]
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
    nb_render_markdown_format: myst
    bibtex_reference_style: author_year
    autodoc_typehints: none
    autodoc_member_order: bysource
    napoleon_use_param: false
    nitpick_ignore: [["py:exc", FloatingPointError]]
    html_theme_options:
      navbar_persistent: [] # otherwise the search box is doubled, and the menu is dead on phones
      home_page_in_toc: true
      use_fullscreen_button: false
      article_header_start: [toggle-primary-sidebar.html, project-links.html]
