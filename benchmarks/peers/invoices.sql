-- The plain script. It drops invalid and duplicate rows and keeps no record of them. The file is standard input.
SET temp_buffers = '1GB';
SET work_mem = '256MB';
BEGIN;
CREATE TEMP TABLE incoming (id text, customer text, day date, street text, zip text, country text, total numeric);
\copy incoming FROM pstdin (FORMAT csv, HEADER)
INSERT INTO invoice
SELECT * FROM incoming
WHERE id <> '' AND customer <> '' AND length(street) BETWEEN 1 AND 70 AND country ~ '^[A-Z]{2}$'
  AND (country <> 'DE' OR zip ~ '^[0-9]{5}$')
ORDER BY id
ON CONFLICT (invoice_id) DO NOTHING;
COMMIT;
