// Puts the page together.

/**
 * Appends content to a section. A section with no content is hidden, and its link is removed.
 * @param {string} id @param {Child[]} content
 */
function fillSection(id, content) {
  const children = nonEmpty(content);
  byId(id).append(...children);
  if (children.length) return;
  byId(id).hidden = true;
  document.querySelector(`nav a[href="#${id}"]`)?.remove();
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  dataset.theme = (dataset.theme ?? system) === 'dark' ? 'light' : 'dark';
}

function main() {
  /** @type {Data} */
  const data = JSON.parse(byId('data').textContent ?? '');
  const { run } = data;
  const tests = unpackTests(data);
  byId('page').hidden = false;
  byId('theme').onclick = switchTheme;
  // The address is for the view of the list, which a section's name would replace.
  for (const link of document.querySelectorAll('nav a')) {
    link.addEventListener('click', (event) => {
      event.preventDefault();
      const section = byId(link.getAttribute('href')?.slice(1) ?? '');
      section.tabIndex = -1;
      section.focus({ preventScroll: true });
      section.scrollIntoView();
    });
  }
  fillSection('verdict', headerOf(run, tests));
  const reveal = showTests(data, tests);
  fillSection('timeline', timelineOf(run, tests, reveal));
  fillSection('suites', [run.suites.length > 0 && el('div', 'card', ...run.suites.map(suiteOf))]);
  fillSection('coverage', [run.coverage && coverageOf(run.coverage)]);
  fillSection('logs', logsOf(data));
}

main();
