package analysis

import "context"

// addNames gives rows the names that the inventory has for them now. device returns a
// row's client id, and where its name goes.
func addNames[T any](ctx context.Context, a Audit, rows []T, device func(*T) (clientID string, name *string)) error {
	ids := make([]string, len(rows))
	for i := range rows {
		ids[i], _ = device(&rows[i])
	}
	names, err := a.store.Names(ctx, ids)
	for i := range rows {
		id, name := device(&rows[i])
		*name = names[id]
	}
	return err
}

func (u *Uptime) device() (string, *string)         { return u.ClientID, &u.Name }
func (d *IncidentDevice) device() (string, *string) { return d.ClientID, &d.Name }

func (a *Advice) device() (string, *string) {
	if a.GroupSize > 0 {
		return "", &a.Name
	}
	return a.ClientIDs[0], &a.Name
}

// nameMissing sets the Names of incidents.
func (a Audit) nameMissing(ctx context.Context, incidents []Incident) error {
	var ids []string
	for _, inc := range incidents {
		ids = append(ids, inc.Missing...)
	}
	names, err := a.store.Names(ctx, ids)
	for i := range incidents {
		for _, id := range incidents[i].Missing {
			incidents[i].addName(id, names[id])
		}
	}
	return err
}

// nameStruck names all the devices of a report.
func (a Audit) nameStruck(ctx context.Context, r *IncidentReport) error {
	err := addNames(ctx, a, r.Struck, (*IncidentDevice).device)
	for _, d := range r.Struck[:len(r.Missing)] { // the missing come first
		r.addName(d.ClientID, d.Name)
	}
	return err
}

func (inc *Incident) addName(clientID, name string) {
	if name == "" {
		return
	}
	if inc.Names == nil {
		inc.Names = map[string]string{}
	}
	inc.Names[clientID] = name
}
