#!/bin/sh
# Builds this project's docs, and a page of hard cases, in several themes, for benchmarks/fidelity.py.
# usage: benchmarks/sites/docs.sh FOLDER
# Needs: pip install sphinx myst-parser sphinx-design furo sphinx-rtd-theme mkdocs-material
set -eu
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1/.work" && cd "$1/.work" && rm -rf sphinx mkdocs
cp -r "$here/../../docs" sphinx && cp -r "$here/../../docs" mkdocs

cat > sphinx/conf.py <<'EOF2'
extensions = ["myst_parser", "sphinx_design", "sphinx.ext.autodoc", "sphinx.ext.viewcode"]
viewcode_line_numbers = True
EOF2
cat > sphinx/index.rst <<'EOF2'
Hard cases
==========

There are 2\ :sup:`n` paths through H\ :sub:`2`\ O [#note]_. Press :kbd:`Ctrl+C` in :menuselection:`File --> Open`.

.. code-block:: python
   :linenos:
   :emphasize-lines: 3

   retries = 3

   10 * retries

.. tab-set::

   .. tab-item:: Python

      .. code-block:: sh

         pip install quay

   .. tab-item:: Go

      .. code-block:: sh

         go get quay

.. automodule:: textwrap
   :members:

.. [#note] A footnote.
EOF2
for theme in alabaster furo sphinx_rtd_theme; do
    sphinx-build -Q -D html_theme=$theme -d doctrees sphinx "../sphinx-$theme"
done

cat > mkdocs/index.md <<'EOF2'
# Hard cases

There are 2^n^ paths through H~2~O[^note]. Night entry is ~~allowed~~ barred. Press ++ctrl+c++.

```python linenums="1" hl_lines="3"
retries = 3

10 * retries
```

=== "Python"

    ```sh
    pip install quay
    ```

=== "Go"

    ```sh
    go get quay
    ```

- [x] Moored
- [ ] Paid

[^note]: A footnote.
EOF2
for variant in material:table material:pymdownx-inline readthedocs:table; do
    cat > mkdocs.yml <<EOF2
site_name: Exitgate
docs_dir: mkdocs
theme: {name: ${variant%:*}, font: false, highlightjs: false}
markdown_extensions: [footnotes, {toc: {permalink: true}}, pymdownx.caret, pymdownx.tilde, pymdownx.keys,
  pymdownx.superfences, pymdownx.tasklist, {pymdownx.tabbed: {alternate_style: true}},
  {pymdownx.highlight: {linenums: true, pygments_lang_class: true, line_spans: line, linenums_style: ${variant#*:}}}]
EOF2
    mkdocs build -q -d "../mkdocs-${variant%:*}-${variant#*:}"
done
