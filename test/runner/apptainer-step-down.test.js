import { expect } from 'chai';
import { stepDownIn } from '#lib/runner/apptainer/step-down.js';

const asRoot = (steps, before = '') =>
  `#!/bin/sh\n${before}\nif [ "$(id -u)" = '0' ]; then\n\t${steps}\nfi\nexec "$@"\n`;

describe('the user that an entrypoint runs itself again as', () => {
  for (const [script, user] of [
    [asRoot('exec gosu postgres "$BASH_SOURCE" "$@"'), 'postgres'],
    [asRoot('exec su-exec "app:staff" "${BASH_SOURCE[0]}" "$@"'), 'app:staff'],
    [asRoot('exec /usr/bin/gosu 999 $0'), '999'],
    [asRoot('exec setpriv --reuid=redis --regid=redis --clear-groups -- "$0" "$@"'), 'redis'],
    [asRoot('exec $SETPRIV \\\n\t\t--nnp \\\n\t\t"$0" "$@"', 'SETPRIV="setpriv --reuid redis"'), 'redis'],
    [asRoot('exec runuser -u app -- "$0" "$@"'), 'app'],
    [asRoot('exec su -p app -c "$0 $*"'), 'app'],
    [asRoot('exec chroot --userspec=1000:0 / "$0" "$@"'), '1000:0'],
    [asRoot('exec s6-setuidgid app "$0" "$@"'), 'app'],
    [asRoot('exec gosu "$NAME" "$0" "$@"', 'NAME="app"'), 'app'],
    [asRoot('exec gosu "${PUID:-7}:${PGID:-8}" "$0" "$@"'), '911:8'],
  ]) {
    it(`is ${user} in ${JSON.stringify(script.match(/exec.*/)[0])}`, () => {
      expect(stepDownIn(script, { PUID: '911' })).to.eql({ user });
    });
  }

  it('is left open where only running the script would tell', () => {
    expect(stepDownIn(asRoot('exec gosu "$OWNER" "$0" "$@"', 'OWNER=$(stat -c %u /data)'))).to.eql({});
  });

  for (const [what, script] of [
    ['runs another program as the user', asRoot('exec gosu app "$@"')],
    ['has the step in a comment', asRoot('# exec gosu app "$0" "$@"')],
    ['runs itself under something else', asRoot('exec tini -- "$0" "$@"', 'setpriv --reuid app true')],
    ['does not ask whether it is root', '#!/bin/sh\n[ "$1" = again ] || exec gosu app "$0" again\n'],
    ['is no script', asRoot('exec gosu app "$0"').slice(2)],
  ]) {
    it(`is nobody where it ${what}`, () => {
      expect(stepDownIn(script)).to.equal(undefined);
    });
  }
});
