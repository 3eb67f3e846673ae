select * from online_retail where abs(sales - UnitPrice * Quantity) > 0.0001
