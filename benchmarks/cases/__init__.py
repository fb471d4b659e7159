"""Each function named `measure_<case>` here takes a fresh Site and yields Figures."""
