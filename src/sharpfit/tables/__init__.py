"""Tables as people save them: reading files, understanding cells, and writing them back."""
