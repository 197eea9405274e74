package fakeaws

func init() { registerOperation("sts:GetCallerIdentity", getCallerIdentity) }

func getCallerIdentity(_ *Server, call *Call) (any, error) {
	return struct {
		Account string `xml:"GetCallerIdentityResult>Account"`
		ARN     string `xml:"GetCallerIdentityResult>Arn"`
		UserID  string `xml:"GetCallerIdentityResult>UserId"`
	}{Account, RoleARN(call.Role), call.Role + ":testbed"}, nil
}
