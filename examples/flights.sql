-- Which flights from New York arrive more than 15 minutes late? Run from the repository's root.

CREATE OR REPLACE MODEL late OPTIONS (label = 'late') AS
SELECT carrier, origin, dest, month, hour, distance, arr_delay > 15 AS late
FROM 'testdata/flights.parquet' WHERE arr_delay IS NOT NULL;

SELECT carrier, avg(predict_proba('late')) AS risk
FROM 'testdata/flights.parquet' GROUP BY carrier ORDER BY risk DESC;
