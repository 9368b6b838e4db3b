"""What a federation's data may hold."""

MAX_CLASSES = 1000
MAX_FINDINGS = 200
MAX_GROUPS = 2000
# Values of one `dataset.groups` column, and categories of one feature.
MAX_LEVELS = 50
MAX_CATEGORIES = 500
# A table's model inputs, with one for each category.
MAX_FEATURES = 10_000
# A site tells nothing of a category, or of a column's numbers, that fewer training rows hold.
MIN_ROWS_TOLD = 5
# Its square still fits a float64, and the value a float32.
MAX_MAGNITUDE = 1e30
