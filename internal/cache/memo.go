package cache

import "github.com/bestby-go/bestby/internal/local"

// memo decodes the values that lookups find, and spares that for an entry which has not
// changed since an earlier hit.
type memo struct {
	cache  *Cache
	values *local.Memo // nil if values are not cloned, or a local tier keeps the values
}

func (m *memo) init(c *Cache, memos *local.Memos) {
	m.cache = c
	if c.config.Clones && c.config.Local.Size == 0 {
		m.values = memos.Open()
	}
}

// decode gives w's view its value, and reports whether the payload fits V.
func (m *memo) decode(w *Want) bool {
	v, name := &w.seen, w.Query.Name
	known := false
	if v.decoded == nil && m.values != nil {
		v.decoded, known = m.values.Get(name, &v.cell.Entry)
		v.shared = v.decoded != nil
	}
	if v.decoded != nil {
		return true
	}
	value, err := m.cache.tryDecode(v.cell.Payload)
	if err != nil {
		return false
	}
	v.decoded = value
	if m.values != nil && (known || m.values.HasRoom()) {
		m.values.Put(name, &v.cell.Entry, value, m.cache.config.Plan.Size(value))
		v.shared = true
	}
	return true
}

func (m *memo) close() {
	if m.values != nil {
		m.values.Close()
	}
}
