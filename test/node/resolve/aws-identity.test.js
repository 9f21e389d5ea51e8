import { expect } from 'chai';
import { buildPod } from 'podferry/testing';
import { awsIdentityAmender, awsIdentityWarnings } from '#lib/node/resolve/aws-identity.js';

const ROLE = { 'eks.amazonaws.com/role-arn': 'arn:aws:iam::1:role/r' };
const sts = (value) => ({ 'eks.amazonaws.com/sts-regional-endpoints': value });
const podWith = (env, metadata) => buildPod({ containers: [{ spec: { env } }], metadata }).pod;

async function amendedEnv(setting, account, pod = podWith()) {
  await awsIdentityAmender(setting)(pod, { accountAnnotations: async () => ({ ...ROLE, ...account }) });
  return Object.fromEntries((pod.spec.containers[0].env ?? []).map(({ name, value }) => [name, value]));
}

describe('an AWS identity', () => {
  it('comes with the region, unless the container sets one', async () => {
    const region = 'eu-west-1';
    expect(await amendedEnv({ region })).to.include({ AWS_REGION: region, AWS_DEFAULT_REGION: region });
    const own = podWith([{ name: 'AWS_DEFAULT_REGION', value: 'us-east-2' }]);
    expect(await amendedEnv({ region }, {}, own))
      .to.include.keys('AWS_ROLE_ARN')
      .and.not.have.property('AWS_REGION');
  });

  it("uses regional STS as the account says in any of Go's spellings, or else as the node is set", async () => {
    const isRegional = async (...args) => 'AWS_STS_REGIONAL_ENDPOINTS' in (await amendedEnv(...args));
    for (const yes of ['true', 'True', '1', 't']) expect(await isRegional(true, sts(yes)), yes).to.equal(true);
    expect(await isRegional(true, sts('yes'))).to.equal(false);
    expect(await isRegional({ regionalSts: true }, {})).to.equal(true);
    expect(await isRegional({ regionalSts: true }, sts('FALSE'))).to.equal(false);
  });

  it('is neither given to nor missed in a pod that opts out of the webhook', async () => {
    const pod = podWith(undefined, { labels: { 'eks.amazonaws.com/skip-pod-identity-webhook': '' } });
    expect(await amendedEnv(true, {}, pod)).to.deep.equal({});
    expect(awsIdentityWarnings(pod, ROLE)).to.deep.equal([]);
    expect(awsIdentityWarnings(podWith(), ROLE)[0].reason).to.equal('IdentityNotInjected');
  });

  it('is warned of when it would come from the agent of an EKS node', () => {
    const from = (value) => awsIdentityWarnings(podWith([{ name: 'AWS_CONTAINER_CREDENTIALS_FULL_URI', value }]), {});
    expect(from('http://169.254.170.23/v1/credentials')[0].reason).to.equal('IdentityAgentUnreachable');
    expect(from('http://localhost:9911/credentials')).to.deep.equal([]);
  });
});
