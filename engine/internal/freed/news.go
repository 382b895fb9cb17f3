package freed

import "mqfs/layout"

// Next returns the first freed stretch of an offset's segment that ends after the offset, or else an empty one at the segment's end.
// So one call answers for all offsets up to its end.
func (m *Map) Next(at layout.LogOffset) Stretch {
	base := m.log.Base(at)
	known, _ := m.load(base) // as for End, what cannot be read is not freed
	if s, ok := known.next(uint32(at - base)); ok {
		return Stretch{base + layout.LogOffset(s.from), base + layout.LogOffset(s.to)}
	}
	return Stretch{m.log.SegmentEnd(at), m.log.SegmentEnd(at)}
}

// TakeAdded returns bounds of all that has been added since the last call.
func (m *Map) TakeAdded() (from, to layout.LogOffset) {
	m.mu.Lock()
	defer m.mu.Unlock()
	added := m.added
	m.added = Stretch{}
	return added.From, added.To
}

// noteAdded widens added. The caller holds mu.
func (m *Map) noteAdded(from, to layout.LogOffset) {
	if m.added != (Stretch{}) {
		from = min(from, m.added.From)
	}
	m.added = Stretch{from, max(to, m.added.To)}
}
