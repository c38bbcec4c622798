-- Sets what one item takes up in a store. ARGV: the store, the item, its owner, its size.
charge(ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4]))
return 0
