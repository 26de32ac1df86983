package backend

// exposed is the key under which a backend stands in its own Shared map.
type exposed struct{}

// Expose lets [As] find b's optional interfaces behind a wrapper. A backend that has
// any calls it once, when it is made.
func Expose(b Backend) { b.Shared().Store(exposed{}, b) }

// As returns b as an optional interface, such as [Watcher]. A struct that embeds
// [Backend] hides those of the backend inside it. So if b is no T, As tries the
// backend that was given to [Expose].
func As[T any](b Backend) (T, bool) {
	if own, ok := b.(T); ok {
		return own, true
	}
	wrapped, _ := b.Shared().Load(exposed{})
	inner, ok := wrapped.(T)
	return inner, ok
}
