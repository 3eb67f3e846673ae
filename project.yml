name: etl_sql

seeds:
  raw_online_retail:
    date_format: "%m/%d/%y %H:%M"
