import * as kubernetes from '@kubernetes/client-node';
import { expect } from 'chai';
import { ignoredFields, ignoredFieldsOfEphemeral, refusal } from '#lib/pod-spec/admission.js';
import { ALL_FEATURES } from '#lib/pod-spec/features.js';
import { CONTAINER, INIT_CONTAINER, POD_SPEC, PROJECTED_KINDS, VOLUME_FEATURES } from '#lib/pod-spec/field-rules.js';

const fieldsOf = (type) => kubernetes[type].attributeTypeMap;
const namesOf = (type) => fieldsOf(type).map(({ baseName }) => baseName);
const itemType = ({ type }) => type.replace(/^Array<(.*)>$/, '$1');

/** Types that no rule looks into, with every field that was considered when the type was taken as a whole. */
const TAKEN_WHOLE = {
  V1Probe:
    'exec failureThreshold grpc httpGet initialDelaySeconds periodSeconds successThreshold tcpSocket ' +
    'terminationGracePeriodSeconds timeoutSeconds',
  V1LifecycleHandler: 'exec httpGet sleep tcpSocket',
  V1ExecAction: 'command',
  V1HTTPGetAction: 'host httpHeaders path port scheme',
  V1TCPSocketAction: 'host port',
  V1GRPCAction: 'port service',
  V1SleepAction: 'seconds',
  V1ContainerRestartRule: 'action exitCodes',
  V1ContainerRestartRuleOnExitCodes: 'operator values',
  V1ConfigMapKeySelector: 'key name optional',
  V1SecretKeySelector: 'key name optional',
  V1ObjectFieldSelector: 'apiVersion fieldPath',
  V1ResourceFieldSelector: 'containerName divisor resource',
  V1ConfigMapEnvSource: 'name optional',
  V1SecretEnvSource: 'name optional',
  V1HostAlias: 'hostnames ip',
  V1PodDNSConfig: 'nameservers options searches',
  V1ConfigMapVolumeSource: 'defaultMode items name optional',
  V1SecretVolumeSource: 'defaultMode items optional secretName',
  V1KeyToPath: 'key mode path',
  V1DownwardAPIVolumeSource: 'defaultMode items',
  V1DownwardAPIVolumeFile: 'fieldRef mode path resourceFieldRef',
  V1ProjectedVolumeSource: 'defaultMode sources',
  V1ConfigMapProjection: 'items name optional',
  V1SecretProjection: 'items name optional',
  V1ServiceAccountTokenProjection: 'audience expirationSeconds path',
  V1EmptyDirVolumeSource: 'medium sizeLimit',
  V1EphemeralVolumeSource: 'volumeClaimTemplate',
  V1HostPathVolumeSource: 'path type',
  V1PersistentVolumeClaimVolumeSource: 'claimName readOnly',
};

function expectRulesFor(type, rules) {
  expect(Object.keys(rules), `the rules for ${type}`).to.have.members(namesOf(type));
  for (const field of fieldsOf(type)) {
    const { fields } = rules[field.baseName];
    if (fields) expectRulesFor(itemType(field), fields);
  }
}

const podWith = (spec, container) => ({
  metadata: { uid: 'u', namespace: 'n', name: 'p' },
  spec: { restartPolicy: 'Never', containers: [{ name: 'main', image: 'i', ...container }], ...spec },
});
const mounting = (volume) => podWith({ volumes: [{ name: 'v', ...volume }] }, { volumeMounts: [{ name: 'v' }] });
const refused = (pod, features = ALL_FEATURES) => refusal(pod, features)?.message;

describe('the fields of the Pod API', () => {
  it('each have a rule that honours, warns or refuses', () => {
    expectRulesFor('V1PodSpec', POD_SPEC);
    expectRulesFor('V1Container', CONTAINER);
    expectRulesFor('V1Container', INIT_CONTAINER);
    expectRulesFor('V1EphemeralContainer', { ...CONTAINER, targetContainerName: {} });
    for (const [type, names] of Object.entries(TAKEN_WHOLE)) expect(namesOf(type), type).to.eql(names.split(' '));
  });

  it('refuse by name each kind of volume and projection that no feature honours', () => {
    for (const kind of namesOf('V1Volume').filter((name) => name !== 'name')) {
      const message = refused(mounting({ [kind]: {} }));
      if (kind in VOLUME_FEATURES) expect(message, kind).to.equal(undefined);
      else expect(message).to.include(`the ${kind} volume "v"`);
      expect(refused(mounting({ [kind]: {} }), [])).to.include(kind);
    }
    for (const kind of namesOf('V1VolumeProjection')) {
      const message = refused(mounting({ projected: { sources: [{ [kind]: {} }] } }));
      if (PROJECTED_KINDS.includes(kind)) expect(message, kind).to.equal(undefined);
      else expect(message).to.include(kind);
    }
  });

  it('warn of what would be dropped, once each', () => {
    const securityContext = { procMount: 'Unmasked', seLinuxOptions: { level: 's0' } };
    const spec = {
      hostnameOverride: 'a',
      hostUsers: false,
      securityContext: { supplementalGroupsPolicy: 'Strict', seLinuxOptions: { level: 's0' } },
    };
    expect(ignoredFields(podWith(spec, { securityContext }), ALL_FEATURES)).to.have.members([
      'hostnameOverride',
      'hostUsers',
      'securityContext.supplementalGroupsPolicy',
      'securityContext.seLinuxOptions',
      'securityContext.procMount',
    ]);
  });

  it('say nothing of values that ask for nothing', () => {
    const securityContext = { seLinuxOptions: {}, procMount: 'Default', privileged: false, capabilities: { add: [] } };
    const ports = [{ containerPort: 80, hostPort: 80 }];
    const pod = podWith({ hostPID: false, hostUsers: true, dnsConfig: {}, subdomain: '' }, { securityContext, ports });
    expect([ignoredFields(pod, []), refused(pod, [])]).to.eql([[], undefined]);
  });

  it('depend on the features of the provider', () => {
    const limited = podWith({}, { resources: { limits: { 'ephemeral-storage': '1Mi' } } });
    expect(ignoredFields(limited, [])).to.eql(['the ephemeral-storage limit']);
    expect(ignoredFields(limited, ALL_FEATURES)).to.eql([]);
    const runsOnce = podWith({ restartPolicy: 'Always' }, { restartPolicy: 'Never' });
    expect(refused(runsOnce, ['restarts'])).to.include('restartPolicy: Never on a container');
    expect(refused(runsOnce)).to.equal(undefined);
    const ruled = (action) => podWith({}, { restartPolicy: 'Never', restartPolicyRules: [{ action }] });
    expect(refused(ruled('Restart'))).to.equal(undefined);
    expect(refused(ruled('RestartAllContainers'))).to.include('other than Restart');
    const asRoot = podWith({}, { securityContext: { runAsUser: 0 } });
    expect(ignoredFields(asRoot, [])).to.eql(['securityContext.runAsUser']);
  });

  it('refuse a variable from a file, which would never get its value', () => {
    const env = [{ name: 'A', valueFrom: { fileKeyRef: { volumeName: 'v', path: 'p', key: 'A' } } }];
    expect(refused(podWith({}, { env }))).to.include('env.valueFrom.fileKeyRef');
  });

  it('include those of a newer Kubernetes', () => {
    const pod = podWith({ workloadRef: { name: 'w' } }, { lifecycle: { preCheckpoint: { exec: {} } } });
    expect(ignoredFields(pod, ALL_FEATURES)).to.eql(['workloadRef', 'lifecycle.preCheckpoint']);
    const env = [{ name: 'A', valueFrom: { vaultKeyRef: { key: 'A' } } }];
    expect(refused(podWith({}, { env }))).to.include('env.valueFrom.vaultKeyRef');
  });

  it('of an ephemeral container give warnings', () => {
    const container = { name: 'look', targetContainerName: 'main', securityContext: { privileged: true } };
    expect(ignoredFieldsOfEphemeral(container, ALL_FEATURES)).to.eql(['securityContext.privileged']);
  });
});
