"""From a grid of cells to records: header detection, merged cells and subjects."""
