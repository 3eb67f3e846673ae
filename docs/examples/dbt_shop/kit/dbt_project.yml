name: kit

vars: {currency: USD}
