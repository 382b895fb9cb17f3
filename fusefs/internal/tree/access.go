package tree

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"mqfs/fusefs/internal/refusal"
	"mqfs/fusefs/internal/rights"
)

// Owner says whose a mount is.
type Owner struct {
	UID, GID uint32
	Shared   bool // with the members of the Unix group GID
}

// Policy decides who may do what.
//
// The kernel keeps others out of a private mount. It lets everyone into a shared one, and the checks are
// made here. Its own (default_permissions) would not do: they stop a member's rsync -a and tar x from setting
// the times of an inbox, stop the owner from clearing a member's folder, and leave nothing in errors.
type Policy struct {
	Owner
	Rights   *rights.Store // asked only if the mount is shared
	ReadOnly error         // why nothing can be changed, or nil
}

// A Caller is the user behind a request.
type Caller struct {
	UID, GID uint32
	Role     Role
	PID      uint32 // of the thread; 0 if the daemon cannot see it
	// Groups has GID and the supplementary ones, if they can be seen and a topic's rights may need them.
	Groups []uint32
}

// Role is what a caller is to a mount.
type Role string

const (
	RoleOwner    Role = "owner" // or root
	RoleMember   Role = "member"
	RoleOutsider Role = "outsider"
	RoleUnknown  Role = "unknown" // the caller's groups cannot be seen
)

// Operation is what a caller wants to do to a node, or in it.
type Operation uint8

// The operations. Those after OpRead are changes.
const (
	OpPass Operation = iota // a lookup in it, or of it
	OpRead                  // also a listing
	OpConsume
	OpWrite
	OpSetAttr
	OpCreate
	OpMkdir
	OpRemove
	OpRename
	OpLink
	OpSymlink
	OpMknod
)

var errFixedAttrs = refusal.New(syscall.EPERM, "its size, mode, owner and times cannot be set", "leave them as they are; the mount works them out")

// Identify finds the role of a request's user, group and thread.
func (p Policy) Identify(uid, gid, pid uint32) Caller {
	who := Caller{UID: uid, GID: gid, Role: RoleOwner, PID: pid}
	switch {
	case !p.Shared:
		who.UID, who.GID = p.UID, p.GID
		return who
	case uid == p.UID || uid == 0:
		return who
	case gid != p.GID || p.Rights.InUse():
		who.Groups = groupsOf(who)
	}
	switch {
	case gid == p.GID || slices.Contains(who.Groups, p.GID):
		who.Role = RoleMember
	case who.Groups == nil:
		who.Role = RoleUnknown
	default:
		who.Role = RoleOutsider
	}
	return who
}

// groupsOf returns nil if it cannot see them.
// A request has only the primary group. Its thread waits for the answer, so the others cannot change meanwhile.
func groupsOf(who Caller) []uint32 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", who.PID))
	others, theirs := supplementaryGroups(string(status), who.UID)
	if err != nil || !theirs {
		return nil
	}
	groups := []uint32{who.GID}
	for _, text := range others {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return nil
		}
		groups = append(groups, uint32(id))
	}
	return groups
}

// supplementaryGroups reads a thread's status. It is not that user's if the caller has died and its number is reused.
func supplementaryGroups(status string, uid uint32) (groups []string, theirs bool) {
	for line := range strings.Lines(status) {
		switch name, values, _ := strings.Cut(line, ":"); name {
		case "Uid":
			theirs = slices.Contains(strings.Fields(values), idText(uid))
		case "Groups":
			return strings.Fields(values), theirs
		}
	}
	return nil, false
}

func idText(id uint32) string { return strconv.FormatUint(uint64(id), 10) }

// Authorize says why a caller cannot do something to a node. Every request that names a node passes here, except
// a stat, and except a lookup that is Cacheable. Calls on an open file do not: as on a disk, whoever
// opened it may pass it on. An inbox also keeps members off each other's files, under its own lock.
func (p Policy) Authorize(who Caller, n *Node, op Operation) error {
	if err := p.byRole(who, n, op); err != nil {
		return err
	}
	return permit(p.access(who), n, op)
}

// byRole is Authorize without the topics' rights.
func (p Policy) byRole(who Caller, n *Node, op Operation) error {
	switch {
	case who.Role == RoleOutsider:
		return refusal.New(syscall.EACCES, fmt.Sprintf("user %d is not in group %d, which shares this mount", who.UID, p.GID),
			"add the user to the group; that counts from their next login")
	case who.Role != RoleOwner && who.Role != RoleMember:
		return refusal.New(syscall.EACCES, fmt.Sprintf("the groups of user %d cannot be seen in the daemon's /proc", who.UID),
			fmt.Sprintf("make group %d the program's primary one, as sg does, or let the daemon see its process", p.GID))
	case op <= OpRead:
		return nil
	case p.ReadOnly != nil:
		return p.ReadOnly
	}
	switch err := n.row.supports(op); {
	case err != nil || who.Role == RoleOwner:
		return err
	case op == OpSetAttr && n.Kind == kindTopic:
		return who.ownersOnly("change a topic's mode, group and times")
	case (op == OpWrite || op == OpSetAttr) && n.row.ownerWrites:
		return who.ownersOnly("change settings")
	case op == OpMkdir && !n.row.membersMkdir:
		return who.ownersOnly("make topics and queues")
	case op == OpRemove && !n.row.membersRemove:
		return who.ownersOnly("remove topics, queues, messages and groups")
	}
	return nil
}

// supports refuses a change that the row has no function for.
func (r *row) supports(op Operation) error {
	switch hint := cmp.Or(r.hint, hintReadme); {
	case op == OpWrite && r.write == nil && r.open == nil:
		return refusal.New(syscall.EACCES, "this file can only be read", hint)
	case op == OpSetAttr && r.write == nil && r.setAttr == nil:
		return errFixedAttrs
	case op == OpCreate && r.create == nil:
		return refusal.New(syscall.EACCES, "files cannot be made here", hint)
	case op == OpMkdir && r.mkdir == nil:
		return refusal.New(syscall.EPERM, "directories cannot be made here", hint)
	case op == OpRemove && r.remove == nil:
		return refusal.New(syscall.EPERM, "this name cannot be removed", hintDelete)
	case op == OpRename && r.rename == nil:
		return refusal.New(syscall.EPERM, "this name cannot be changed", hintCopy)
	case op == OpLink && r.link == nil:
		return refusal.New(syscall.EPERM, "hard links cannot be made here", hintCopy)
	case op == OpSymlink:
		return refusal.New(syscall.EPERM, "symbolic links cannot be made in the mount", "make the link outside it, pointing in")
	case op == OpMknod:
		return refusal.New(syscall.EPERM, "pipes, sockets and devices cannot be made in the mount", "make it outside the mount")
	}
	return nil
}

// ownersOnly is the refusal of a change that no member may make.
func (c Caller) ownersOnly(change string) error {
	return refusal.New(syscall.EPERM, fmt.Sprintf("user %d is a member of the mount's group, and only its owner may %s", c.UID, change),
		"ask the user who mounted it, or root")
}
