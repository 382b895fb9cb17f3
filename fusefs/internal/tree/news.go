package tree

// News is what a watch on a node is told of.
type News uint8

const (
	NoNews   News = iota
	Growth        // of the file, or of the directory's GrowingChild
	Arrivals      // of names in the directory
)

func (n *Node) News() News {
	switch {
	case n.Kind == kindPending || n.IsOutbox():
		return Arrivals
	case n.row.grows != "" && (n.IsDir() || n.Name == n.row.grows):
		return Growth
	}
	return NoNews
}

// IsOutbox reports whether a directory lists the pending messages under their file names.
func (n *Node) IsOutbox() bool { return n.Kind == kindOutbox }
