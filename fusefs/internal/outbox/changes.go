package outbox

import (
	"context"
	"path"
	"slices"
	"strings"
	"syscall"

	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/group/deadletter"
	"mqfs/fusefs/internal/outbox/ownfiles"
	"mqfs/fusefs/internal/refusal"
	"mqfs/fusefs/internal/settings"
)

var (
	// ErrMessage refuses a change to a message's bytes.
	ErrMessage = refusal.New(syscall.EPERM, "this file is a message, whose bytes cannot be changed or replaced",
		"write the result outside the mount, or to a topic's inbox/")
	errOtherMessage = refusal.New(syscall.EEXIST, "another message has that name, and would be lost", "choose another name, or finish with that message first")
)

// A fate is what a move does to a message.
type fate uint8

const (
	claimed fate = iota
	putBack
	done
	failed
)

// fateOf judges the move of a message from one path to another. Letter case makes no difference.
func fateOf(rules *settings.Values, l group.Label, from, to string) fate {
	if to == l.FileName || to == l.Name {
		return putBack
	}
	dir, name := path.Split(to)
	liesIn := func(folder string) bool {
		return strings.Contains(strings.ToLower("/"+dir), strings.ToLower("/"+folder+"/"))
	}
	gains := func(suffix string) bool {
		was, is, suffix := strings.ToLower(path.Base(from)), strings.ToLower(name), strings.ToLower(suffix)
		return is == was+suffix || strings.HasSuffix(is, suffix) && !strings.HasSuffix(was, suffix) && name != l.FileName && name != l.Name
	}
	switch {
	case slices.ContainsFunc(rules.FailedFolders, liesIn):
		return failed
	case slices.ContainsFunc(rules.DoneFolders, liesIn) || slices.ContainsFunc(rules.DoneSuffixes, gains):
		return done
	}
	return claimed
}

// free returns nil if nothing is at a path.
func (b Box) free(ctx context.Context, p string) error {
	switch _, err := b.lookup(ctx, p); {
	case err == nil:
		return ownfiles.ErrTaken
	case isMissing(err):
		return nil
	default:
		return err
	}
}

// Mkdir durably makes a folder.
func (b Box) Mkdir(ctx context.Context, p string, attr ownfiles.Attr) error {
	defer b.lock()()
	if err := b.free(ctx, p); err != nil {
		return err
	}
	return b.Files.Mkdir(b.Root, p, attr)
}

// Create makes and opens a file of the consumer's own.
func (b Box) Create(ctx context.Context, p string, attr ownfiles.Attr) (ownfiles.File, error) {
	defer b.lock()()
	if err := b.free(ctx, p); err != nil {
		return ownfiles.File{}, err
	}
	return b.Files.Create(b.Root, p, attr)
}

// Remove acknowledges a message, or removes the consumer's own file or empty folder. With unread, no guard stops it.
func (b Box) Remove(ctx context.Context, p string, unread bool) error {
	defer b.lock()()
	e, err := b.lookup(ctx, p)
	switch {
	case err != nil:
		return err
	case e.Own == nil:
		return b.finish(ctx, p, e, done, !unread)
	}
	if err := b.checkNoClaims(ctx, p, e); err != nil {
		return err
	}
	b.vacate(ctx, p)
	return b.Files.Remove(b.Root, p)
}

func (b Box) checkNoClaims(ctx context.Context, p string, e Entry) error {
	if e.Own == nil || !e.Own.Folder {
		return nil
	}
	claims, err := b.claimsBelow(ctx, p)
	if len(claims) > 0 {
		return ownfiles.ErrNotEmpty
	}
	return err
}

// finish makes a message done or failed.
func (b Box) finish(ctx context.Context, p string, e Entry, f fate, guarded bool) (err error) {
	switch {
	case e.Claim != "" && f == done:
		err = b.endClaim(ctx, e, guarded, func() error { return b.Sub.Finish(ctx, e.Claim) })
	case e.Claim != "":
		err = b.endClaim(ctx, e, guarded, func() error { return failure(b.Sub.RejectClaim(ctx, e.Claim, deadletter.FailedFolder)) })
	case f == done:
		err = b.take(ctx, e.Message, guarded, func() error { return b.Sub.Acknowledge(ctx, e.Message) })
	default:
		err = b.take(ctx, e.Message, guarded, func() error { return failure(b.Sub.Reject(ctx, e.Message, deadletter.FailedFolder)) })
	}
	if err == nil {
		b.attrs.Remove(messageKey{b.Root, e.Message})
		b.touchFolderOf(p)
	}
	return err
}

func failure(_ group.Ref, err error) error { return err }

func (b Box) touchFolderOf(p string) {
	dir, _ := path.Split(p)
	b.Files.Touch(b.Root, dir)
}

// MoveOut runs a move of a message to another part of the mount.
func (b Box) MoveOut(ctx context.Context, p string, move func(Entry) error) error {
	defer b.lock()()
	e, err := b.lookup(ctx, p)
	switch {
	case err != nil:
		return err
	case e.Own != nil:
		return refusal.New(syscall.EXDEV, "a consumer's own files cannot be renamed out of their outbox", "use mv, which then copies them")
	case e.Claim != "":
		defer b.touchFolderOf(p)
		return b.endClaim(ctx, e, false, func() error { return move(e) })
	}
	return b.take(ctx, e.Message, false, func() error { return move(e) })
}

// Rename moves a name within the outbox.
func (b Box) Rename(ctx context.Context, from, to string) error {
	if err := ownfiles.CheckPath(to); err != nil {
		return err
	}
	defer b.lock()()
	e, err := b.lookup(ctx, from)
	if err != nil || from == to {
		return err
	}
	var target *Entry
	if found, err := b.lookup(ctx, to); err == nil {
		target = &found
	} else if !isMissing(err) {
		return err
	}
	if e.Own != nil {
		return b.moveOwn(ctx, from, to, e, target)
	}
	if target != nil && target.Own != nil && target.Own.Folder {
		return ownfiles.ErrTaken
	}
	if err := b.moveMessage(ctx, from, to, e, target); err != nil || target == nil || target.Own == nil {
		return err
	}
	return b.Files.Remove(b.Root, to) // the move has replaced it
}

func (b Box) moveMessage(ctx context.Context, from, to string, e Entry, target *Entry) error {
	l, err := b.Sub.Label(ctx, e.Message)
	if err != nil {
		return err
	}
	defer b.touchFolderOf(to)
	defer b.touchFolderOf(from)
	f := fateOf(b.Settings.Values(settings.Scope(b.Root)), l, from, to)
	var conflict error
	if target != nil && target.Own == nil && (f == claimed || target.Claim != "") {
		conflict = errOtherMessage
	}
	switch {
	case f == done || f == failed:
		return b.finish(ctx, from, e, f, true)
	case e.Claim == "": // the replay of a claim meets its own result, which take knows
		return b.take(ctx, e.Message, false, func() error {
			if conflict != nil {
				return conflict
			}
			return b.claim(claimAt(to), e.Message, func() error { return b.Sub.Claim(ctx, e.Message, claimAt(to)) })
		})
	case conflict != nil:
		return conflict
	case f == putBack:
		b.giveName(l.FileName, e.Message, to != l.FileName)
		return b.endClaim(ctx, e, false, func() error { return b.Sub.PutBack(ctx, e.Claim) })
	}
	return b.endClaim(ctx, e, false, func() error {
		return b.claim(claimAt(to), e.Message, func() error { return b.Sub.Rename(ctx, e.Claim, claimAt(to)) })
	})
}

// moveOwn takes along the claimed messages in a folder, each to the fate of its new path.
func (b Box) moveOwn(ctx context.Context, from, to string, e Entry, target *Entry) (err error) {
	if target != nil {
		if target.Own == nil {
			return ErrMessage
		}
		if err := b.checkNoClaims(ctx, to, *target); err != nil {
			return err
		}
	}
	var claims []string
	if e.Own.Folder {
		if claims, err = b.claimsBelow(ctx, from); err != nil {
			return err
		}
	}
	b.vacate(ctx, from)
	if err := b.Files.Rename(b.Root, from, to); err != nil {
		return err
	}
	for _, old := range claims {
		// The folder has moved, so this cannot fail. A claim that stays behind times out, and its message comes again.
		if claim, err := b.placed(ctx, old); err == nil {
			_ = b.moveMessage(ctx, old, to+strings.TrimPrefix(old, from), claim, nil)
		}
	}
	return nil
}
