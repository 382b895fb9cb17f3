// Package rights keeps the group and mode of each topic, and says what they allow a member of a shared mount.
//
// Rights belong to a topic's name, not to its epoch. Epochs change when a catalog is lost, and a read-only mount
// numbers its own, and neither may open a topic. They start anew only when the mount makes a topic of that name.
package rights

import "slices"

const (
	// Open is the mode with which a topic starts.
	Open = 0o777

	read  = 0o4
	write = 0o2
)

// Rights are what chgrp and chmod set on a topic's directory.
type Rights struct {
	Group uint32 `json:"group"`
	Mode  uint32 `json:"mode"`
}

// A User is a member of the mount.
type User struct {
	UID uint32
	// Groups is nil if they are not known. The user then has only what a topic allows both its group and the others.
	Groups []uint32
}

func (r Rights) allow(u User, bit uint32) bool {
	inGroup, others := r.Mode>>3&bit != 0, r.Mode&bit != 0
	switch {
	case u.Groups == nil:
		return inGroup && others
	case slices.Contains(u.Groups, r.Group):
		return inGroup
	}
	return others
}

// row is what the journal has for a topic's name. It stays when the topic is deleted.
type row struct {
	Rights
	// Unset means that the row is there only for Earlier, and that its group is that of the mount.
	Unset   bool      `json:"unset,omitzero"`
	Earlier []earlier `json:"earlier,omitzero"`
}

// earlier are the rights of a deleted topic whose name is in use again. They still guard its dead letters and its errors.
type earlier struct {
	Rights
	Until int64 `json:"until"` // Unix milliseconds
}

// succeededBy returns the row for a new topic of the same name.
func (r row) succeededBy(next Rights, now int64) row {
	kept := slices.DeleteFunc(slices.Clone(r.Earlier), func(e earlier) bool { return e.Rights == r.Rights })
	if !r.allow(User{}, read) {
		kept = append(kept, earlier{r.Rights, now})
	}
	return row{Rights: next, Earlier: kept}
}

func (r row) equal(other row) bool {
	return r.Rights == other.Rights && slices.Equal(r.Earlier, other.Earlier)
}
