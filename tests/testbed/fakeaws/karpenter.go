package fakeaws

import (
	"fmt"
	"net/http"
)

// The account's only subnet and security group. They match every selector, and every instance uses them.
const (
	Subnet        = "subnet-0aaaaaaaaaaaaaaa1"
	SecurityGroup = "sg-0aaaaaaaaaaaaaaa1"
)

const instanceTypeXML = `<instanceType>m5.large</instanceType><hypervisor>nitro</hypervisor>
<supportedUsageClasses><item>on-demand</item><item>spot</item></supportedUsageClasses>
<processorInfo><supportedArchitectures><item>x86_64</item></supportedArchitectures><manufacturer>Intel</manufacturer></processorInfo>
<vCpuInfo><defaultVCpus>2</defaultVCpus></vCpuInfo><memoryInfo><sizeInMiB>8192</sizeInMiB></memoryInfo>
<networkInfo><maximumNetworkInterfaces>3</maximumNetworkInterfaces><ipv4AddressesPerInterface>10</ipv4AddressesPerInterface>
<maximumNetworkCards>1</maximumNetworkCards><defaultNetworkCardIndex>0</defaultNetworkCardIndex>
<networkCards><item><networkCardIndex>0</networkCardIndex><maximumNetworkInterfaces>3</maximumNetworkInterfaces></item></networkCards></networkInfo>`

const instanceProfileXML = `<InstanceProfile><InstanceProfileName>` + ClusterName + `</InstanceProfileName><Path>/</Path>
<Roles><member><RoleName>KarpenterNodeRole-` + ClusterName + `</RoleName></member></Roles></InstanceProfile>`

// staticResponses maps operations to the constant inner XML of their responses.
var staticResponses = map[string]string{
	"ec2:DescribeInstanceTypes": "<instanceTypeSet><item>" + instanceTypeXML + "</item></instanceTypeSet>",
	"ec2:DescribeInstanceTypeOfferings": "<instanceTypeOfferingSet><item><instanceType>m5.large</instanceType><locationType>availability-zone</locationType>" +
		"<location>" + Zone + "</location></item></instanceTypeOfferingSet>",
	"ec2:DescribeSubnets": "<subnetSet><item><subnetId>" + Subnet + "</subnetId><vpcId>vpc-0aaaaaaaaaaaaaaa1</vpcId><availabilityZone>" + Zone + "</availabilityZone>" +
		"<availabilityZoneId>usw2-az1</availabilityZoneId><availableIpAddressCount>60000</availableIpAddressCount></item></subnetSet>",
	"ec2:DescribeSpotPriceHistory": "<spotPriceHistorySet><item><instanceType>m5.large</instanceType><availabilityZone>" + Zone + "</availabilityZone>" +
		"<spotPrice>0.04</spotPrice><timestamp>2026-01-01T00:00:00Z</timestamp></item></spotPriceHistorySet>",
	"ec2:DescribeSecurityGroups": "<securityGroupInfo><item><groupId>" + SecurityGroup + "</groupId><groupName>nodes</groupName></item></securityGroupInfo>",
	"ec2:CreateLaunchTemplate":   "<launchTemplate><launchTemplateId>lt-0aaaaaaaaaaaaaaa1</launchTemplateId><launchTemplateName>karpenter</launchTemplateName></launchTemplate>",
	"ec2:CreateFleet":            "<errorSet><item><errorCode>Unsupported</errorCode><errorMessage>fakeaws cannot launch instances</errorMessage></item></errorSet>",
	"iam:GetInstanceProfile":     instanceProfileXML,
	"iam:CreateInstanceProfile":  instanceProfileXML,
}

var emptyResponseOperations = []string{
	"ec2:CreateTags", "ec2:DeleteLaunchTemplate", "ec2:DescribeCapacityReservations", "ec2:DescribeLaunchTemplates",
	"ec2:DescribePlacementGroups", "ec2:RunInstances",
	"iam:AddRoleToInstanceProfile", "iam:DeleteInstanceProfile", "iam:ListInstanceProfiles", "iam:RemoveRoleFromInstanceProfile", "iam:TagInstanceProfile",
}

// ServeKarpenter adds the operations that a real Karpenter needs, until the next Reset. Karpenter can terminate
// instances but not launch them. These operations fail by default, so that a test notices if a function calls one.
func (s *Server) ServeKarpenter() {
	for operation, innerXML := range staticResponses {
		s.SetHandler(operation, newStaticHandler(innerXML))
	}
	for _, operation := range emptyResponseOperations {
		s.SetHandler(operation, newStaticHandler(""))
	}
	s.SetHandler("ec2:DescribeInstances", describeNetworkedInstances)
}

func newStaticHandler(innerXML string) Handler {
	return func(_ *Server, call *Call) (any, error) {
		if call.Params.Get("DryRun") == "true" {
			return nil, &Error{http.StatusPreconditionFailed, "DryRunOperation", "Request would have succeeded, but DryRun flag is set."}
		}
		format := "<%[1]sResponse>%[2]s</%[1]sResponse>"
		if call.service == "iam" {
			format = "<%[1]sResponse><%[1]sResult>%[2]s</%[1]sResult></%[1]sResponse>"
		}
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/xml")
			fmt.Fprintf(w, format, call.Params.Get("Action"), innerXML)
		}), nil
	}
}

// describeNetworkedInstances adds the subnet and security group, without which Karpenter marks every NodeClaim as drifted.
func describeNetworkedInstances(s *Server, call *Call) (any, error) {
	response, err := describeInstances(s, call)
	if err != nil {
		return nil, err
	}
	type networked struct {
		instanceXML
		Subnet string `xml:"subnetId"`
		Group  string `xml:"groupSet>item>groupId"`
	}
	type reservation struct {
		Owner    string    `xml:"ownerId"`
		Instance networked `xml:"instancesSet>item"`
	}
	instances := response.(instancesXML)
	out := struct {
		Reservations []reservation `xml:"reservationSet>item"`
		NextToken    string        `xml:"nextToken,omitempty"`
	}{NextToken: instances.NextToken}
	for _, r := range instances.Reservations {
		out.Reservations = append(out.Reservations, reservation{r.Owner, networked{r.Instance, Subnet, SecurityGroup}})
	}
	return out, nil
}
