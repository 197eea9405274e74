package testbed

import "path"

// ListLoggedRoles returns the roles of the functions that have been started since the last Reset.
func (env *Environment) ListLoggedRoles() []Role {
	var roles []Role
	for _, group := range env.AWS.ListLogGroups() {
		roles = append(roles, Role(path.Base(group)))
	}
	return roles
}
