package alert

// Block keeps an alerter from taking events, until resume is called.
func Block(a *Alerter) (resume func()) {
	a.mu.Lock()
	return a.mu.Unlock
}
