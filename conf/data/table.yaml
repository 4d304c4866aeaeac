source: table
kind: table
path: null
label: null  # a column that tells normal rows from anomalies
normal: null  # its normal value; by default that of most rows
test_share: 0.2  # of the normal rows, if there is a label
columns: null  # by default all but ids and timestamps
exclude: null  # columns, and rows such as row:17, to leave out
missing: null  # codes and words for no value, such as [-999,ERR]; by default, codes are found
sheet: null  # of a spreadsheet with several tables
id: null  # a column that names the rows in results
time: null  # a log's time column, [DATE,TIME], or row; none treats the rows as independent; by default it is found
group: null  # a column that names the object or machine of each row, or none; by default copied rows are found
stratum: null  # a column, or predicted:COLUMN
development: false  # true tests on a third of the test split only, for tuning
contamination: null  # the share of anomalies to mix into the training split
