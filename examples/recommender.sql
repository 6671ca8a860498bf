-- Ten areas of a web site that each visitor has not seen, and is most likely to want. Run from the repository's root.

CREATE OR REPLACE VIEW visits AS SELECT "user" AS visitor, area FROM 'testdata/msweb.parquet' WHERE "user" <= 5000;
CREATE OR REPLACE TABLE areas AS SELECT area, row_number() OVER (ORDER BY area) - 1 AS number FROM visits GROUP BY area;

-- The data has only visits, so each is paired with three arbitrary areas that its visitor did not see.
CREATE OR REPLACE TABLE pairs AS
WITH drawn AS (
    SELECT visitor, (visitor * 7919 + number * 104729 + value * 1299709) % (SELECT count(*) FROM areas) AS number
    FROM visits JOIN areas USING (area) CROSS JOIN range(1, 4)
), others AS (SELECT visitor, area FROM drawn JOIN areas USING (number) EXCEPT SELECT * FROM visits)
SELECT *, true AS label FROM visits UNION ALL SELECT *, false FROM others;

CREATE OR REPLACE MODEL next_area OPTIONS (model_type = 'fm', categorical = ['visitor'], epochs = 20) AS
SELECT * FROM pairs;

-- Drop the filter on visitors to get a list for everyone.
CREATE OR REPLACE TABLE top_ten AS
WITH unseen AS (
    SELECT visitor, area FROM (SELECT DISTINCT visitor FROM visits WHERE visitor <= 20) CROSS JOIN areas
    EXCEPT SELECT * FROM visits
), scored AS (SELECT *, predict_proba('next_area') AS chance FROM unseen)
SELECT visitor, row_number() OVER (PARTITION BY visitor ORDER BY chance DESC, area) AS place, area, chance
FROM scored QUALIFY place <= 10;

SELECT * FROM top_ten ORDER BY visitor, place;
