# A class of your own. Giving model._target_ chooses this option; any other model key is an argument of the class.
_target_: null
