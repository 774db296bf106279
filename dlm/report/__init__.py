"""What the book's chapters share: parameters, prose, tables and figures. It needs the ``book`` extra."""
