package fusefs

import "mqfs/internal/view"

// lines is how many messages look in this scope.
func (s scope) lines() view.Rendering { return s.format(view.Lines) }

// body is how one message looks in this scope.
func (s scope) body() view.Rendering { return s.format(view.Body) }

func (s scope) format(plain view.Rendering) view.Rendering {
	if s.json {
		return view.JSON
	}
	return plain
}
