package aside

import "github.com/bestby-go/bestby/internal/codec"

// Codec turns values into bytes and back. The default is CBOR, and stores no value
// that would not come back whole. A Codec of your own is trusted.
type Codec[V any] interface {
	// Marshal returns bytes that it does not use again.
	Marshal(v V) ([]byte, error)

	// Unmarshal must not change data, or return a value that shares it.
	Unmarshal(data []byte) (V, error)
}

// JSON returns a Codec that uses encoding/json. What would not come back whole from
// JSON, such as an int inside an any or a time in a named zone, is not stored.
func JSON[V any]() Codec[V] { return codec.NewJSON[V]() }
