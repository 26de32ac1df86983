module github.com/bestby-go/bestby/internal/proof

go 1.26.0

require github.com/bestby-go/bestby v0.0.0

replace github.com/bestby-go/bestby => ../..
