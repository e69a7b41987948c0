-- The plain script. It drops invalid rows and keeps no record of them. The file is standard input.
SET temp_buffers = '1GB';
SET work_mem = '256MB';
BEGIN;
CREATE TEMP TABLE incoming (cust_id text, full_name text, birth_date text, balance text);
\copy incoming FROM pstdin (FORMAT csv, HEADER)
INSERT INTO customer AS old
SELECT trim(full_name), birth_date::date, trim(cust_id),
       CASE WHEN balance !~ '^-?[0-9]+[.]?[0-9]*$' THEN 0 ELSE (balance::numeric > 10000)::int END
FROM incoming
WHERE trim(cust_id) <> '' AND trim(full_name) <> '' AND birth_date ~ '^[0-9]{8}$'
ORDER BY 3
ON CONFLICT (customer_id) DO UPDATE
SET customer_name = excluded.customer_name, dob = excluded.dob, is_vip = excluded.is_vip
\if :skip_unchanged
WHERE (old.customer_name, old.dob, old.is_vip) IS DISTINCT FROM (excluded.customer_name, excluded.dob, excluded.is_vip)
\endif
;
COMMIT;
