from etl_sql.cli import main

main()
