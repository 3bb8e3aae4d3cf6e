"""The workbook that hands models on: their estimates, and their survival in live formulas."""
