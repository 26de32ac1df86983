module github.com/bestby-go/bestby/internal/fakes

go 1.26.0

require (
	github.com/alicebob/miniredis/v2 v2.40.0
	github.com/bestby-go/bestby v0.1.0
)

require (
	github.com/bradfitz/gomemcache v0.0.0-20260422231931-4d751bb6e37c // indirect
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/redis/go-redis/v9 v9.24.0 // indirect
	github.com/yuin/gopher-lua v1.1.1 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
)

replace github.com/bestby-go/bestby => ../..
