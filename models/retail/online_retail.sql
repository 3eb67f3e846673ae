select
    InvoiceNo,
    StockCode,
    Description,
    Quantity,
    cast(InvoiceDate as timestamp) as InvoiceDate,
    UnitPrice,
    CustomerID,
    Country,
    -- Prices have up to three places. As decimals, sales add up exactly.
    cast(UnitPrice as decimal(12, 3)) * Quantity as sales
from raw_online_retail
