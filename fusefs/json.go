package fusefs

import (
	"context"
	"slices"

	"mqfs/engine"
	"mqfs/internal/view"
)

// jsonRow is json/, which gives its children the scope in which they read and write JSON Lines.
func jsonRow(children []child) *row {
	return &row{
		mode: modeDir, cache: cacheFixed, hint: "to add messages, write JSON Lines to json/topics/<topic>/append",
		list: func(context.Context, *node) ([]child, error) { return children, nil },
		lookup: func(_ context.Context, _ *node, name string) (place, error) {
			i := slices.IndexFunc(children, func(c child) bool { return c.name == name })
			if i < 0 {
				return place{}, engine.ErrNotFound
			}
			return place{row: children[i].row, scope: scope{json: true}}, nil
		},
	}
}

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
