"""Files, arrays and data frames to evenly spaced series: cells, columns and time."""

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
