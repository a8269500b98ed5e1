package plugin

import "github.com/keepwatch/keepwatch/storage"

// FollowNotices is for package alert. It has f called with each notice of another broker,
// and when an incident is closed here. f must not block.
func (h *Hook) FollowNotices(f func(storage.Notice)) { h.onNotice.Store(&f) }

func (h *Hook) notice(n storage.Notice) {
	if f := h.onNotice.Load(); f != nil {
		(*f)(n)
	}
}
