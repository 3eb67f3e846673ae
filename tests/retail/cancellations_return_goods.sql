select * from online_retail where cast(InvoiceNo as text) like 'C%' and Quantity >= 0
