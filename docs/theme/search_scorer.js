// The weights are Sphinx's own. A heading that matches the query, as that of a key does, comes before whole pages.
var Scorer = {
  score: ([page, title, anchor, description, score]) => (anchor ? score + 15 : score),
  objNameMatch: 11,
  objPartialMatch: 6,
  objPrio: { 0: 15, 1: 5, 2: -5 },
  objPrioDefault: 0,
  title: 15,
  partialTitle: 7,
  term: 5,
  partialTerm: 2,
};
