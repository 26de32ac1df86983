package aside

import "github.com/bestby-go/bestby/internal/codec"

// Codec turns values into bytes and back. The default is CBOR, and refuses at
// construction a type that it would damage.
type Codec[V any] interface {
	// Marshal returns bytes that it does not use again.
	Marshal(v V) ([]byte, error)

	// Unmarshal must not change data, or return a value that shares it.
	Unmarshal(data []byte) (V, error)
}

// JSON returns a Codec that uses encoding/json. Like that package, it silently
// leaves out unexported fields.
func JSON[V any]() Codec[V] { return codec.JSON[V]{} }
